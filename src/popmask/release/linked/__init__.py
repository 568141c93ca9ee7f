"""Linked tables in a run: reading them, their candidates, and their release."""
