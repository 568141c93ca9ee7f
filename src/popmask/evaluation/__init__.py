"""A release's utility and disclosure risk, as named figures."""
