"""The supervisor process: its loop, sockets, signals and log."""
