"""`Supervisor` is the `sched-supervisor` command as a block in an application, which is then its host."""
