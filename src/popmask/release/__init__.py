"""The store, the manifest and the reports."""
