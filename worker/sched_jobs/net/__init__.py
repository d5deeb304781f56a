"""These modules carry a client's requests to a supervisor in another process."""
