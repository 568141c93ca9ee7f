"""Files and locks that behave alike on a disk and at any fsspec URL."""
