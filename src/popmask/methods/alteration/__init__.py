"""Methods that alter rows."""
