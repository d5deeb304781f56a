"""The state folder's inbox outlives each supervisor, and may be busy when it is to be emptied."""

from collections.abc import Callable, Collection, Mapping

from sched_supervisor.store.inbox import Chunk

from .broken import require
from .world import World

_CHUNK = 3


class Inbox:
    is_in_store = False
    fd = -1

    def __init__(self, world: World) -> None:
        self._world = world
        self.rows: dict[bytes, bytes] = {}
        self.if_unknown: dict[bytes, Callable[[], None]] = {}
        """These requests may be refused, as their runs may have gone."""

    def read(self) -> Chunk:
        return Chunk(list(self.rows.items())[:_CHUNK], len(self.rows) > _CHUNK)

    def remove(self, request_ids: Collection[bytes], refusals: Mapping[bytes, str]) -> bool:
        for request_id, refusal in refusals.items():
            may_refuse = request_id in self.if_unknown and refusal.startswith("UnknownRun")
            require(may_refuse, f"a request in the inbox was refused: {refusal}")
            self._world.after(0, self.if_unknown[request_id])
        if self._world.stormy and self._world.chance(0.2):
            self._world.record("inbox not emptied")
            return False
        for request_id in (*request_ids, *refusals):
            del self.rows[request_id]
        return True

    def refusal_of(self, request_id: bytes) -> str | None:
        return "" if request_id in self.rows else None
