"""Every client may enqueue, read and cancel. The other requests are for admins."""

from typing import Any

from sched_protocol.requests import ChangeRuns, Request


def needs_admin(request: Request[Any]) -> bool:
    """A cancel by filter is open too, as a client could list those runs and cancel them by their ids."""
    return request.admin and not (type(request) is ChangeRuns and request.action == "cancel")
