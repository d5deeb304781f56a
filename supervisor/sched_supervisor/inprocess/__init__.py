"""These modules run the engine without sockets or worker processes, for `Scheduler` and the fixture."""
