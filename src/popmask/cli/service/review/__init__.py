"""The review site: runs, their private reports, and the decisions on them, behind a login."""
