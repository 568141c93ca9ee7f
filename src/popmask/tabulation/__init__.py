"""Frequency and magnitude tables, and the algorithms that protect their cells."""
