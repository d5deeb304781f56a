"""Mail to guests, through whichever transport the process has set up."""

from collections.abc import Callable

Transport = Callable[[str, str], None]

_transport: Transport | None = None


def use(transport: Transport) -> None:
    global _transport
    _transport = transport


def send(to: str, text: str) -> None:
    if _transport is None:
        raise RuntimeError("mail has not been set up")
    _transport(to, text)
