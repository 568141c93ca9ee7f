"""Networks, and the trainer that they share. Only torch and NumPy are needed here."""
