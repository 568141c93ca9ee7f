"""Networks and their trainer, on torch and NumPy alone."""
