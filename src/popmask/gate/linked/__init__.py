"""The screening and the gate of linked tables. Most of their work is done on the joined table."""
