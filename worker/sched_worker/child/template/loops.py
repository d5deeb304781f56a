"""An event loop that an import has made stays the same object, and each worker gives it new descriptors."""

import selectors
import sys
from typing import Any

from .descriptors import Descriptor
from .objects import instances_of


class Loops:
    def __init__(self) -> None:
        """A loop that watches more than its own wake-up socket is left out, and so refused."""
        loops = instances_of("asyncio.selector_events", "BaseSelectorEventLoop")
        self._of_asyncio: list[Any] = [
            loop
            for loop in loops
            if not (loop.is_closed() or loop._signal_handlers) and len(loop._selector.get_map()) == 1
        ]
        for loop in self._of_asyncio:  # asyncio has no public way to carry a loop over a fork.
            loop._close_self_pipe()
            loop._selector.close()

    def are_renewing(self, descriptor: Descriptor) -> bool:
        """gevent does not say which eventfd is its own. Another library's comes with an epoll of its own."""
        hub = gevent._hub_local.get_hub_if_exists() if (gevent := sys.modules.get("gevent")) else None
        return hub is not None and (descriptor.number == hub.loop.fileno() or "eventfd" in descriptor.target)

    def renew(self) -> None:
        for loop in self._of_asyncio:
            loop._selector = selectors.DefaultSelector()
            loop._make_self_pipe()
        if gevent := sys.modules.get("gevent"):
            gevent.reinit()
