"""Gets batches to one worker, each with its verdict.

A batch goes over ZeroMQ, which wakes three threads in turn. Its verdict goes through a pipe, which wakes one.
So a batch can be sent while its commit is being synced, and be started soon after.
"""

from .messages import CONFIRMED, WITHDRAWN, Batch
from .process import WorkerProcess
from .switchboard import Switchboard


class BatchSender:
    def __init__(self, process: WorkerProcess, switchboard: Switchboard) -> None:
        self._process, self._switchboard = process, switchboard
        self._ahead: Batch | None = None
        self._may_send_ahead = True
        """At most one batch is sent ahead between two that are confirmed. If withdrawn ones piled up before a
        frozen worker, ZeroMQ would drop some, and their verdicts would be taken for those of others."""

    def send_ahead(self, batch: Batch) -> None:
        if self._may_send_ahead:
            self._switchboard.send(self._process.pid, batch)
            self._ahead, self._may_send_ahead = batch, False

    def confirm(self, batch: Batch) -> None:
        """The batch is committed, and its tickets are issued."""
        if batch == self._ahead:
            self._process.give_verdict(CONFIRMED)
        else:
            self.withdraw()
            self._process.give_verdict(CONFIRMED)  # first, so that the worker need not wait for it
            self._switchboard.send(self._process.pid, batch)
        self._ahead, self._may_send_ahead = None, True

    def withdraw(self) -> None:
        """Have the worker drop the batch that was sent ahead, unless that has been confirmed."""
        if self._ahead:
            self._ahead = None
            self._process.give_verdict(WITHDRAWN)
