"""Synthesis of whole households."""
