"""The tree models that several families fit, and the stored form of a masked population."""
