"""The router delivers commands to pools: the engine's, and the cancels that cannot wait for a turn."""

from collections.abc import Container
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sched_protocol.pool.messages import Cancel
from sched_protocol.pool.session import CommandBatch
from sched_worker.pool.pool import Pool

if TYPE_CHECKING:
    from sched_supervisor.server.listeners.tcp import TcpListener


class CommandRouter:
    """The router delivers commands. It numbers remote batches afresh, as cancels may have taken numbers.

    The engine cannot number those cancels, as they are sent while it is in the middle of a turn.
    """

    def __init__(self, own: Pool, listener: "TcpListener | None") -> None:
        self._own = own
        self._listener = listener
        self._last: dict[str, CommandBatch] = {}
        """This is what each remote pool was last sent in its session, without the commands themselves."""

    def deliver(self, pool: str, batch: CommandBatch) -> None:
        if pool == self._own.name:
            self._own.receive(batch)
        elif batch.number <= 1:  # It asks for a new session, or is the first of one.
            self._send(pool, batch)
        else:
            self._send(pool, replace(batch, number=self._last[pool].number + 1))

    def cancel(self, pool: str, cancels: list[Cancel]) -> None:
        """It acknowledges nothing new, and so renews no lease. A pool in a later session ignores it."""
        if pool == self._own.name:
            for cancel in cancels:
                self._own.manager.apply(cancel)
        elif last := self._last.get(pool):
            self._send(pool, replace(last, number=last.number + 1, commands=cancels))

    def keep_only(self, pools: Container[str]) -> None:
        self._last = {pool: last for pool, last in self._last.items() if pool in pools}

    def _send(self, pool: str, batch: CommandBatch) -> None:
        assert self._listener
        if batch.number:
            self._last[pool] = replace(batch, commands=[])
        self._listener.send(pool, batch)
