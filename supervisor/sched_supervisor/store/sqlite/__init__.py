"""These modules keep a store in a SQLite file."""
