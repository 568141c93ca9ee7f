"""Methods that draw new rows from a model of the source, and mask nothing."""
