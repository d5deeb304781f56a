"""These modules answer questions about the core, and change nothing."""
