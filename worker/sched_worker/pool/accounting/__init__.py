"""These modules account for the runs that one worker holds. They do no I/O, so the simulation runs them."""
