"""A SQLite store measures its room, keeps some back for a full disk, and returns what is free.

Even a deletion must be written to the write-ahead log (WAL) first. So that it can be on a full disk, the WAL
claims its space at the start, the file stops growing short of the last bytes, and a spare file holds some
more. That one shrinks when the disk has none left.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sched_protocol.limits import MIB
from sched_supervisor.core.store import Room

from . import disk
from .store_file import pragma

PAGE = 4096
SPARE_SUFFIX = ".spare"

_SPARE_BYTES = 8 * MIB
_WAL_PAGES = 1000
_AMPLE_BYTES = 2048 * MIB
"""While more than this is free, the disk is asked only once a second."""
_ENOUGH_RESERVES = 4
"""While more than so many are free, the database too is asked only once a second."""
_FULL_MODE = 1
_VACUUM_PAGES = 16_384
_VACUUM_EFFORT = _VACUUM_PAGES**2 // 2
"""Pages to give back, times pages that are free, as SQLite may search the whole free list for each."""


class SpareFile:
    """The spare file holds nothing but space."""

    def __init__(self, store: str) -> None:
        self._path = store + SPARE_SUFFIX
        self._folder = os.path.dirname(store)
        self.size = min(_SPARE_BYTES, disk.space(self._folder).reserve)
        self.margin = self.size // 4
        """The store's file leaves this much of the disk free, for the WAL."""

    def release_if_needed(self) -> None:
        """Free half of it at a time, as whatever has filled the disk may take that too.

        It is needed before the margin is reached, or the store could neither grow nor get more room.
        """
        if disk.space(self._folder).free < 2 * self.margin:
            with suppress(OSError):
                os.truncate(self._path, max(os.path.getsize(self._path) - self.size // 2, 0))

    def refill(self) -> None:
        free, reserve = disk.space(self._folder)
        if free > reserve + self.size:
            self._grow(self.size)

    def reclaim(self) -> None:
        """A close frees the WAL, whose space the next start will need."""
        with suppress(OSError):
            self._grow(os.path.getsize(self._path) + disk.space(self._folder).free)

    def _grow(self, most: int) -> None:
        size = min(self.size, most)
        with suppress(OSError):  # The store works without it, until the disk is full.
            if not os.path.exists(self._path) or os.path.getsize(self._path) < size:
                with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as file:
                    disk.allocate(file.fileno(), size)


class FileSpace:
    def __init__(self, path: str, connection: sqlite3.Connection, wal: int, spare: SpareFile) -> None:
        """`wal` is a descriptor of the WAL."""
        self._path = path
        self._folder = os.path.dirname(path)
        self._connection = connection
        self._pragma = partial(pragma, connection)
        self._wal = wal
        self._spare = spare
        self._room = self._measure()
        self._wal_pages = max(min(_WAL_PAGES, self._room.reserve // PAGE // 4), 1)
        self._pragma(f"wal_autocheckpoint = {self._wal_pages}")
        self._pragma(f"journal_size_limit = {2 * self._wal_pages * PAGE}")
        with suppress(OSError):
            # It takes no more than half of what is free, as the workers need room for their journals.
            disk.allocate(wal, min(self._wal_pages * PAGE, disk.space(self._folder).free // 2))
        with suppress(sqlite3.OperationalError):  # Without room for that, it is done a chunk at a time.
            self._give_back_at_once()
        if self._pragma("auto_vacuum") == _FULL_MODE:
            self._pragma("auto_vacuum = INCREMENTAL")
        self.refresh()

    def room(self, incoming: int) -> Room:
        free, reserve = self._room
        free -= 2 * incoming + PAGE
        if free < _AMPLE_BYTES:
            free = min(free, disk.space(self._folder).free)
        self._room = Room(free, reserve) if free > _ENOUGH_RESERVES * reserve else self._measure()
        return self._room

    def refresh(self) -> None:
        """Others write to the disk too."""
        self._spare.refill()
        self._room = self._measure()

    def recover(self) -> None:
        self._spare.release_if_needed()
        with suppress(sqlite3.Error):  # A WAL that has been checkpointed is written over, and need not grow.
            self._pragma("wal_checkpoint")
        self._room = self._measure()

    def give_back(self, before_writing: Callable[[], None]) -> bool:
        """Return free pages to the disk, outside a transaction. Returns whether more are to follow.

        Doing so after each deletion keeps the free list short, and so the cost of a page constant.
        """
        free_pages: int = self._pragma("freelist_count")
        if free_pages <= self._wal_pages:
            return False
        before_writing()
        # A page that moves is written to the WAL, and so are the pages that point to it.
        writable = (disk.space(self._folder).free + os.fstat(self._wal).st_size) // PAGE // 3
        surplus = free_pages - self._wal_pages // 4
        pages = max(min(surplus, writable, _VACUUM_PAGES, _VACUUM_EFFORT // free_pages), 1)
        try:
            self._connection.executescript(f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
            return False
        return pages < surplus

    def _give_back_at_once(self) -> None:
        """A commit in the mode FULL empties even a long free list in linear time, but cannot be split."""
        if self._pragma("freelist_count") > _VACUUM_PAGES:
            self._connection.executescript("PRAGMA auto_vacuum = FULL; PRAGMA wal_checkpoint")

    def _measure(self) -> Room:
        free, reserve = disk.space(self._folder)
        pages = self._pragma("page_count")
        free += os.path.getsize(self._path) - pages * PAGE  # The next checkpoint takes the difference.
        self._pragma(f"max_page_count = {min(pages + max(free - self._spare.margin, 0) // PAGE, 2**30)}")
        return Room(free + self._pragma("freelist_count") * PAGE, reserve)
