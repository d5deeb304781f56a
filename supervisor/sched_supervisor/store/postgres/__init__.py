"""These modules keep a store in PostgreSQL, where several supervisors can share it."""
