"""The algorithms of classical disclosure control for microdata, on arrays of codes and numbers."""
