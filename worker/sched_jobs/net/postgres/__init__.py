"""A client can reach the leader through a PostgreSQL store. The store shares the code that connects."""
