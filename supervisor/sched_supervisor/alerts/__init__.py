"""Tells people what has gone wrong, and when it is over: a client of the supervisor."""
