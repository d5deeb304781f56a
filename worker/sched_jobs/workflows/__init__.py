"""These modules call a workflow's function, and answer its calls from its log."""
