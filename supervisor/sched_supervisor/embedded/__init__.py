"""The engine inside the caller's process, with no sockets and no worker processes."""
