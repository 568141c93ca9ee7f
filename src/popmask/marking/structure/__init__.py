"""Finding the structure of a table, as reversible transforms around a model of it."""
