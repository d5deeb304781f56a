"""The state machine. It does no I/O: its clock, randomness and ledger are handed to it."""
