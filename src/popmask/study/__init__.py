"""Experiments that compare estimators where the masked population is known."""
