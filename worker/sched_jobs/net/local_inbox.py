"""This is how the Unix link reaches the inbox of its state folder."""

import os
from functools import partial
from typing import TYPE_CHECKING

from sched_protocol.locations import INBOX, INBOX_STORE

from .io import Waits, off_loop
from .retry import NoReply

if TYPE_CHECKING:
    from sched_protocol.inbox.folder import InboxWriter


class LocalInbox:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._writers: dict[int, InboxWriter] = {}
        """Each process has its own, as a fork may catch a lock."""

    def put(self, request_id: bytes, message: bytes, deadline: float) -> Waits[None]:
        """It needs no deadline, as it waits a second at most for the file."""
        # Only a supervisor makes the file, so a wrong path stays an error.
        if not os.path.exists(os.path.join(self._folder, INBOX)):
            raise NoReply("", sent=False)
        from sched_protocol.inbox.folder import FAILURES, InboxWriter

        writer = self._writers.setdefault(os.getpid(), InboxWriter(self._folder))
        try:
            yield from off_loop(partial(writer.put, request_id, message))
        except FAILURES as error:
            may_have_landed = "IOERR" in getattr(error, "sqlite_errorname", "")
            raise NoReply(f"its inbox cannot be written, as {error}", may_have_landed) from None

    def store(self) -> str | None:
        try:
            with open(os.path.join(self._folder, INBOX_STORE), encoding="utf-8") as file:
                return file.read()
        except OSError:
            return None
