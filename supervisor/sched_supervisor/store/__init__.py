"""The store keeps the core's records in SQLite or PostgreSQL."""

from sched_supervisor.core.store import StoreError

from .database import NotLeader
from .store import Store, open_store

__all__ = ["NotLeader", "Store", "StoreError", "open_store"]
