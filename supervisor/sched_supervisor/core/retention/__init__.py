"""These modules keep the history within its bounds, and the disk from filling."""

KEEP_RUNS = 10_000
KEEP_FOR = 3600.0
"""By default, each job keeps this many finished runs, and all that finished within this many seconds."""
