"""Synthesis of linked tables and series: children are drawn given their parent and the siblings before them."""
