"""Classical statistical disclosure control for microdata."""
