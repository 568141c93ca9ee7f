"""Prefect tasks: each loads by reference, calls the library, stores, and returns a reference."""
