"""These environment variables pass between the project's own processes."""

UNDER_TEST = "SCHED_UNDER_TEST"
"""A test sets it for its subprocesses, to the address that its own environment names, which may be empty."""
