"""A test may be the first to import `sched_jobs`. Until one does, the plugin only leaves word here."""

from collections.abc import Callable

announcements: list[Callable[[], None]] = []
"""The sandbox calls these before it takes a request, and they tell it of the running test."""
