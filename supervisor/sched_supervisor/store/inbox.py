"""An inbox is a table of requests whose clients have gone on, in a state folder or a PostgreSQL store."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol

from sched_protocol.limits import MIB
from sched_supervisor.core.chunks import fitting

_CHUNK = 200
_CHUNK_BYTES = MIB


class Chunk(NamedTuple):
    rows: list[tuple[bytes, bytes]]
    """Each has a request id and a message. The oldest is first."""
    has_more: bool
    failure: str | None = None
    """This says why the inbox could not be read."""


class Inbox(Protocol):
    fd: int
    """It is readable once a request has been added, and stays the same until the inbox is closed."""
    is_in_store: bool
    """Whether a change to it is part of the turn's commit. Otherwise it must follow that commit."""

    def read(self) -> Chunk:
        """Some of the oldest requests that have not been refused."""

    def remove(self, request_ids: Collection[bytes], refusals: Mapping[bytes, str] = ...) -> bool:
        """Returns whether it worked. Those in `refusals` stay, with their causes, for a person to look at."""

    def refusal_of(self, request_id: bytes) -> str | None:
        """It is empty for a request that has yet to be taken, and None for one that is not here."""


def read_chunk(read: Callable[..., list[Any]]) -> Chunk:
    """`read` runs a query with its values. A follower has a later request id than its parents."""
    waiting = "FROM inbox WHERE refusal IS NULL ORDER BY token LIMIT ?"
    sizes = [size for (size,) in read(f"SELECT length(request) {waiting}", _CHUNK + 1)]
    count = fitting(sizes[:_CHUNK], _CHUNK_BYTES)
    return Chunk(read(f"SELECT token, request {waiting}", count) if count else [], count < len(sizes))
