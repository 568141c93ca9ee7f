"""Synthesizers with a guarantee of differential privacy."""
