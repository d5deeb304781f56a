"""Submissions are the requests that can wait in an inbox. They are performed alike however they came."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from sched_protocol.errors import REFUSALS, Refused, TryAgain, UnknownRun
from sched_protocol.requests import Enqueue, PutSchedule, RemoveSchedule, RunRef, Send
from sched_supervisor.core.queries import run_views, views
from sched_supervisor.core.stages import UNFINISHED
from sched_supervisor.store.inbox import Inbox

from .state import EngineState

Submission = Enqueue | Send | PutSchedule | RemoveSchedule


class InboxRow(NamedTuple):
    inbox: Inbox
    request_id: bytes


class StillInInbox(Exception):
    """The request that was asked for has yet to be taken."""


class Submissions:
    def __init__(self, state: EngineState, inboxes: Sequence[Inbox]) -> None:
        self._state = state
        self._inboxes = inboxes

    def perform(self, request: Submission, age: float = 0.0, row: InboxRow | None = None) -> Any:
        """`age` is how long it has waited in an inbox, as this `row`."""
        core = self._state.core
        match request:
            case Enqueue():
                first = self._enqueue(request, age)
                self._state.refusals.note_accepted(request)
                return first
            case Send():
                return core.messages.send(self._recipient(request, row), request.name, request.value)
            case PutSchedule():
                return views.schedule_infos(core, [core.job_admin.put_schedule(request)])[0]
            case RemoveSchedule():
                job = core.catalog.get(request.job)
                return job is not None and core.schedule_runner.remove(job.spec.name, request.name)

    def find(self, request_id: bytes) -> tuple[int, int] | None:
        """The first and last id of an enqueue's runs. Raises StillInInbox, or what it was refused with."""
        if runs := self._state.store.receipts.get([request_id]).get(request_id):
            return runs[0], runs[-1]
        if refusal := self._refusal_of(request_id):
            kind, _, cause = refusal.partition(": ")
            raise REFUSALS[kind](cause) if kind in REFUSALS else Refused(refusal)
        return None

    def _enqueue(self, request: Enqueue, age: float) -> int:
        receipt = request.options.receipt
        try:
            first = self._state.core.admission.enqueue(self._with_parents(request), age)
        except UnknownRun as refusal:
            if receipt is None:
                raise
            first = self._enqueue_cancelled(request, str(refusal))
        if receipt:
            self._state.store.receipts.add(receipt, range(first, first + len(request.calls)))
        return first

    def _recipient(self, request: Send, row: InboxRow | None) -> int:
        if request.ref:
            return self._ids_of([request.ref], "the message", row.request_id if row else None)[0]
        run = self._run_with_key(request.key, row) if request.key else request.run
        if run is None:
            raise UnknownRun("No run in the history has the unique key that the message was sent to.")
        return self._state.core.messages.active_run(run) if request.key else run

    def _run_with_key(self, key: tuple[str, str], row: InboxRow | None) -> int | None:
        """Unless an unfinished run holds the key, the one that is meant may still be in another inbox."""
        run = run_views.run_with_key(self._state.core, *key)
        if row and (run is None or self._state.store.runs.stages([run]).get(run) not in UNFINISHED):
            others = [inbox for inbox in self._inboxes if inbox is not row.inbox]
            if any(oldest < row.request_id for inbox in others for oldest, _ in inbox.read().rows[:1]):
                raise TryAgain("the message's run may still be in another inbox")
        return run

    def _with_parents(self, request: Enqueue) -> Enqueue:
        options = request.options
        if not options.after_refs:
            return request
        ids = dict.fromkeys([*options.after, *self._ids_of(options.after_refs, "after=", options.receipt)])
        return replace(request, options=replace(options, after=(*ids,)))

    def _ids_of(self, refs: Sequence[RunRef], field: str, own_id: bytes | None) -> list[int]:
        found = self._state.store.receipts.get({request_id for request_id, _ in refs})
        for request_id, place in refs:
            if place < len(found.get(request_id, ())):
                continue
            try:
                self._refusal_of(request_id)
            except StillInInbox:
                # Inboxes go by request id, so waiting for a later one would block them for good.
                if own_id is None or request_id < own_id:
                    raise TryAgain(f"{field} names a run that is still in an inbox") from None
            ref = f"{request_id.hex()}-{place}"
            raise UnknownRun(f"{field} names run {ref}, which was not committed or is not in the history")
        return [found[request_id][place] for request_id, place in refs]

    def _enqueue_cancelled(self, request: Enqueue, cause: str) -> int:
        """Nobody is there for a refusal, so it ends as if its parent had failed, and is open to a retry."""
        core = self._state.core
        first = core.admission.enqueue(
            replace(request, options=replace(request.options, after=(), unique=None))
        )
        runs = core.store.runs.get(range(first, first + len(request.calls)))
        core.transitions.move(runs, "cancelled", error=cause, reason="parent_did_not_succeed")
        return first

    def _refusal_of(self, request_id: bytes) -> str | None:
        for inbox in self._inboxes:
            if (refusal := inbox.refusal_of(request_id)) == "":
                raise StillInInbox
            if refusal:
                return refusal
        return None
