"""These modules define jobs and hooks."""
