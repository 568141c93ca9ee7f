"""Differential privacy: public domains, noise, the budget, and the models that are fitted within it."""
