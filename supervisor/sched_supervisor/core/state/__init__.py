"""These modules hold the in-memory state that the other parts of the core share."""
