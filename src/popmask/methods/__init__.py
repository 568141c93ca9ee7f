"""Ways to protect a table: one family in each subpackage, one method in each file."""
