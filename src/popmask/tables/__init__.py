"""Tables are Arrow tables: reading, column types, writing and numeric encoding."""
