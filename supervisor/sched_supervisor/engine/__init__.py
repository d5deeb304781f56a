"""Drives the core and its store, one turn at a time. It knows no sockets and reads no clock."""

from .engine import Engine, Identity
from .turn import InboxNotified, IncomingRequest, TurnInput, TurnResult, WorkersKilled

__all__ = [
    "Engine",
    "Identity",
    "InboxNotified",
    "IncomingRequest",
    "TurnInput",
    "TurnResult",
    "WorkersKilled",
]
