"""This package holds what the supervisor, its workers and its clients agree on."""
