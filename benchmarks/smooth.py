"""Smooth markings that no listed family has. Under each, g's coordinates are normal with a correlation of 0.8."""

BEND = {"a": "x1", "b": "x2 - 0.7 * x1 ** 2"}
