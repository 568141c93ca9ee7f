"""Reading tables from PostgreSQL, SQLite and DuckDB through ADBC. `connecting.snapshot_of` is the way in."""
