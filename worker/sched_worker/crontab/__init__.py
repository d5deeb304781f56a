"""Runs the lines of a user crontab as jobs."""
