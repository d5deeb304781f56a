"""These modules read flags, variables and `[tool.sched]`."""
