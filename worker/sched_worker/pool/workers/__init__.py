"""These modules start a pool's workers, and track the runs that each one holds."""
