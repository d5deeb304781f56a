"""Delivers orders to pools: the engine's, and the cancels that cannot wait for a turn."""

from collections.abc import Callable, Container

from msgspec.structs import replace

from sched_protocol.pool.messages import Cancel
from sched_protocol.pool.session import Orders
from sched_worker.pool.pool import Pool


class OrderRouter:
    def __init__(self, own: Pool, send: Callable[[str, Orders], None]) -> None:
        """`send` reaches the other pools."""
        self._own, self._send = own, send
        self._last: dict[str, Orders] = {}
        """What each remote pool was last sent in its session, without the orders themselves."""

    def deliver(self, pool: str, orders: Orders) -> None:
        if pool == self._own.name:
            self._own.receive(orders)
        elif orders.number == 0:
            self._send(pool, orders)
        else:
            self._send_next(pool, orders, follows=orders.number > 1)

    def cancel(self, pool: str, cancels: list[Cancel]) -> None:
        """It acknowledges nothing new, and so renews no lease. A pool in a later session ignores it."""
        if pool == self._own.name:
            for cancel in cancels:
                self._own.crew.carry_out(cancel)
        elif last := self._last.get(pool):
            self._send_next(pool, replace(last, orders=cancels), follows=True)

    def keep_only(self, pools: Container[str]) -> None:
        self._last = {pool: last for pool, last in self._last.items() if pool in pools}

    def _send_next(self, pool: str, orders: Orders, follows: bool) -> None:
        """They are numbered here, since cancels may have taken the engine's numbers."""
        orders = replace(orders, number=self._last[pool].number + 1 if follows else 1)
        self._last[pool] = replace(orders, orders=[])
        self._send(pool, orders)
