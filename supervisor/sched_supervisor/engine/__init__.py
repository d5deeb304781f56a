"""Drives the core and its store, one turn at a time. It knows no sockets and reads no clock."""

from .engine import Engine, Identity
from .turn import Ask, Event, Evicted, InboxRang, Outbox

__all__ = ["Ask", "Engine", "Event", "Evicted", "Identity", "InboxRang", "Outbox"]
