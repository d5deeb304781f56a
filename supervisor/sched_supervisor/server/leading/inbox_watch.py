"""The leader learns here that a client has added to an inbox."""

from collections.abc import Callable, Sequence
from functools import partial

from sched_supervisor.engine.turn import InboxNotified, TurnInput
from sched_supervisor.store.folder_inbox import FolderInbox
from sched_supervisor.store.inbox import Inbox
from sched_worker.system.reactor import Reactor


class InboxWatch:
    """An inbox is not watched from a notification until the turn that reads it, as it may stay readable."""

    def __init__(
        self,
        reactor: Reactor,
        in_store: Inbox | None,
        in_folder: FolderInbox | None,
        submit: Callable[[InboxNotified], None],
    ) -> None:
        self._reactor = reactor
        self._in_folder = in_folder
        self._submit = submit
        self._watched: set[Inbox] = set()
        self._paused = {inbox for inbox in (in_store, in_folder) if inbox}
        self.resume([])

    def resume(self, waiting: Sequence[TurnInput]) -> None:
        """Call this after each turn, with the inputs that came too late for it."""
        if self._paused:
            for inbox in self._paused - {each.inbox for each in waiting if type(each) is InboxNotified}:
                self._paused.remove(inbox)
                self._watched.add(inbox)
                self._reactor.watch(inbox.fd, partial(self._on_notified, inbox))

    def close(self) -> None:
        for inbox in self._watched:
            self._reactor.unwatch(inbox.fd)
        if self._in_folder:
            self._in_folder.close()

    def _on_notified(self, inbox: Inbox) -> None:
        if self._in_folder and inbox is self._in_folder:
            self._in_folder.drain()
        self._reactor.unwatch(inbox.fd)
        self._watched.remove(inbox)
        self._paused.add(inbox)
        self._submit(InboxNotified(inbox))
