"""These modules keep the history within its bounds, and the disk from filling."""
