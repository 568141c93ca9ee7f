"""Fitted models that draw new rows, and their stored form."""
