"""Files and locks, on a disk or at a URL."""
