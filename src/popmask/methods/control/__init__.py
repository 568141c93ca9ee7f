"""Classical disclosure control for microdata."""
