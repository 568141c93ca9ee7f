"""Distances, dependence and risk, as plain functions."""
