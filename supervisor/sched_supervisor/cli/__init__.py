"""The commands: `sched-supervisor`, `sched-worker` and `sched`."""
