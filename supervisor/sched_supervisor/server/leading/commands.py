"""Delivers commands to pools: the engine's, and the cancels that cannot wait for a turn."""

from collections.abc import Callable, Container

from msgspec.structs import replace

from sched_protocol.pool.messages import Cancel
from sched_protocol.pool.session import CommandBatch
from sched_worker.pool.pool import Pool


class CommandRouter:
    def __init__(self, own: Pool, send: Callable[[str, CommandBatch], None]) -> None:
        """`send` reaches the other pools."""
        self._own = own
        self._send = send
        self._last: dict[str, CommandBatch] = {}
        """What each remote pool was last sent in its session, without the commands themselves."""

    def deliver(self, pool: str, commands: CommandBatch) -> None:
        if pool == self._own.name:
            self._own.receive(commands)
        elif commands.number == 0:
            self._send(pool, commands)
        else:
            self._send_next(pool, commands, follows=commands.number > 1)

    def cancel(self, pool: str, cancels: list[Cancel]) -> None:
        """It acknowledges nothing new, and so renews no lease. A pool in a later session ignores it."""
        if pool == self._own.name:
            for cancel in cancels:
                self._own.manager.apply(cancel)
        elif last := self._last.get(pool):
            self._send_next(pool, replace(last, commands=cancels), follows=True)

    def keep_only(self, pools: Container[str]) -> None:
        self._last = {pool: last for pool, last in self._last.items() if pool in pools}

    def _send_next(self, pool: str, commands: CommandBatch, follows: bool) -> None:
        """They are numbered here, since cancels may have taken the engine's numbers."""
        commands = replace(commands, number=self._last[pool].number + 1 if follows else 1)
        self._last[pool] = replace(commands, commands=[])
        self._send(pool, commands)
