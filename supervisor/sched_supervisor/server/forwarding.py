"""With a PostgreSQL store, what waits in the state folder's inbox can be moved to the store's."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress

from sched_jobs.net.postgres.server import Server
from sched_jobs.net.postgres.session import ClientSession
from sched_jobs.net.retry import NoReply
from sched_protocol.errors import Forbidden
from sched_supervisor.store.folder_inbox import FolderInbox

log = logging.getLogger("sched")


def forward(source: FolderInbox, target: ClientSession, is_stopped: Callable[[], bool]) -> None:
    """Move chunks until none is left or the file is busy. Raises NoReply or Forbidden."""
    while not is_stopped() and (chunk := source.read()).rows:
        with target.failures():
            target.connect()
            target.put(chunk.rows)
        if not (source.remove([request_id for request_id, _ in chunk.rows]) and chunk.has_more):
            return


def forward_rest(folder: str, url: str) -> None:
    """Call this before an exit. The folder may go with its container, while the other supervisors go on.

    It leaves no thread or connection behind, as the caller may be a host that goes on.
    """
    target = ClientSession(Server(url, "sched-supervisor"))
    try:
        with suppress(FileNotFoundError), closing(FolderInbox(folder)) as source, closing(target):
            forward(source, target, lambda: False)
    except (NoReply, Forbidden, OSError) as error:
        log.warning("Enqueues stay in %s until a supervisor starts there: %s", folder, error)
