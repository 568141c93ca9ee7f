"""Correcting a published version, so that only the corrected cells change."""
