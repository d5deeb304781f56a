"""`Scheduler` embeds the engine in the caller's process, with no sockets and no worker processes."""
