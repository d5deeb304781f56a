"""This package holds the commands `sched-supervisor`, `sched-worker` and `sched`."""
