"""These modules hold the subcommands of `sched`."""
