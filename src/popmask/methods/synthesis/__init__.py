"""Models of a table's population. Other families use them through this module alone."""

from popmask.methods.synthesis.cart import fit_cart

__all__ = ["fit_cart"]
