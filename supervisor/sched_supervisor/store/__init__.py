"""The core's ledger, on SQLite or PostgreSQL."""

from ..core.ledger import StoreError
from .database import NotLeader
from .store import Store, open_store

__all__ = ["NotLeader", "Store", "StoreError", "open_store"]
