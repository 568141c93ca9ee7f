"""Altering records so that private labels cannot be read from them."""
