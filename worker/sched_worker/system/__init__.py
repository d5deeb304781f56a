"""These modules wrap the operating system for both the pool and its workers."""
