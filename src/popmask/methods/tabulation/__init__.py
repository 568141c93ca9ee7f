"""Methods that publish tables or maps, and no records."""
