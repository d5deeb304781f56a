"""The core is the state machine. It does no I/O: its clock, randomness and store are handed to it."""
