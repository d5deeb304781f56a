"""Each turn takes a chunk from the inboxes that have something, ahead of the requests that were sent.

The clients count on these requests, and are not there to receive a refusal, so none is ever dropped.
"""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from sched_protocol.errors import (
    InvalidArguments,
    InvalidRequest,
    Refused,
    StoreFailed,
    TryAgain,
    UnknownJob,
    UnknownRun,
)
from sched_protocol.records import Problem
from sched_protocol.requests import Enqueue, FindRun, Request, Send
from sched_protocol.text import storable
from sched_protocol.wire import check_readable, encode, time_of
from sched_supervisor.core.queries import run_views
from sched_supervisor.core.store import StoreError
from sched_supervisor.store.inbox import Inbox

from .state import EngineState
from .submissions import InboxRow, Submission, Submissions
from .turn import IncomingRequest, TurnResult

_LOOK_UPS = 25
"""A request other than a plain enqueue costs round trips of its own, so a turn takes few."""
_RETRY_SECONDS = 0.1
_BEHIND_SECONDS = 2.0
"""Sent enqueues give way to the folder's inbox for this long at most, while it cannot be read or emptied."""
_STUCK_SECONDS = 30.0
_REFUSAL_SECONDS = 600.0
"""The health tells of an inbox that has been stuck for so long, and of a refusal for so long after it."""


class _Taken(Struct):
    """This is what one turn has done with one inbox."""

    inbox: Inbox
    done: list[bytes] = []
    refusals: dict[bytes, str] = {}
    has_more: bool = False
    is_emptied: bool = False
    hold_up: str | None = None
    """This says why the rest must wait."""

    def has_left(self, request_id: bytes) -> bool:
        """Whether a request from before this one may still be waiting."""
        return not self.is_emptied and max([*self.done, *self.refusals], default=b"") < request_id

    def remove(self) -> None:
        if (self.done or self.refusals) and not self.inbox.remove(self.done, self.refusals):
            self.hold_up = "what was taken cannot be removed"


class InboxReader:
    def __init__(self, state: EngineState, inboxes: Sequence[Inbox], submissions: Submissions) -> None:
        self._state = state
        self._clock = state.clock
        self._inboxes = inboxes
        self._submissions = submissions
        self._due_at: dict[Inbox, float] = {}
        self._behind_until = -inf
        self._taken: list[_Taken] = []
        self._stuck: dict[Inbox, tuple[float, str]] = {}
        self._last_refusal = -inf, ""
        self._bugs: dict[bytes, str] = {}
        """A request that has voided a turn is refused in the next."""
        for inbox in inboxes:
            self.notify(inbox)

    @property
    def deadline(self) -> float:
        return min(self._due_at.values()) if self._due_at else inf

    @property
    def is_behind(self) -> bool:
        """Whether a request that was sent now could overtake those that its client has left in the folder."""
        return self._clock.monotonic < self._behind_until

    @property
    def read_until(self) -> float:
        """The requests that this turn has left for the next were made after this."""
        behind = [each for each in self._taken if each.has_more and each.done and not each.hold_up]
        return min([time_of(max(each.done)) for each in behind], default=inf)

    @property
    def settled(self) -> list[bytes]:
        """The ids of the requests that this turn has performed or refused."""
        return [request_id for each in self._taken for request_id in (*each.done, *each.refusals)]

    def problems(self) -> Iterator[Problem]:
        now = self._clock.monotonic
        causes = [
            f"An inbox is stuck: {why}" for since, why in self._stuck.values() if now > since + _STUCK_SECONDS
        ]
        if now < self._last_refusal[0] + _REFUSAL_SECONDS:
            causes.append(self._last_refusal[1])
        if causes:
            yield Problem("store", "inbox", "\n".join(causes))

    def notify(self, inbox: Inbox) -> None:
        """The inbox has something, or has more."""
        self._due_at[inbox] = -inf
        if not inbox.is_in_store:
            self._behind_until = self._clock.monotonic + _BEHIND_SECONDS

    def look(self) -> None:
        """Have this turn read every inbox, in case a notification was lost."""
        self._due_at = dict.fromkeys(self._inboxes, -inf)

    def find_run(self, request: FindRun, request_id: bytes) -> int | None:
        """The newest run with a key is known only once the enqueues before the question have been taken.

        If that may take long, a run that is in the store will do.
        """
        run = run_views.run_with_key(self._state.core, request.job, request.unique)
        if run is None and (error := self._state.store_error):  # No inbox is taken meanwhile.
            raise type(error)(*error.args)
        behind = [each for each in self._taken if each.has_left(request_id)]
        is_stuck = all(self._is_stuck(each.inbox) for each in behind)
        if behind and not (run and (is_stuck or self._state.store_error)):
            raise TryAgain(behind[0].hold_up or "earlier requests are being taken from the inbox")
        if run is None and not request.or_none:
            raise UnknownRun(f"No run of {request.job} in the history has that unique key.")
        return run

    def take(self, result: TurnResult, pending: Sequence[IncomingRequest]) -> None:
        if any(_goes_by_key(incoming.request) for incoming in pending):
            self.look()  # The question may have overtaken the notification of its run.
        self._taken = []
        for inbox in self._inboxes if self._due_at else ():
            if self._due_at.get(inbox, inf) <= self._clock.monotonic:
                self._taken.append(taken := self._take_chunk(inbox, result))
                if inbox.is_in_store:
                    taken.remove()
                elif not taken.has_more:
                    self._behind_until = -inf

    def after_commit(self) -> None:
        """Until now, a failure would leave each inbox due and whole."""
        now = self._clock.monotonic
        for taken in self._taken:
            inbox = taken.inbox
            if not inbox.is_in_store:
                taken.remove()
            del self._due_at[inbox]
            since, _ = self._stuck.pop(inbox, (now, ""))
            if taken.hold_up:
                self._stuck[inbox] = since, taken.hold_up
                if now < since + _BEHIND_SECONDS or self.is_behind:  # Later, the regular look will do.
                    self._due_at[inbox] = now + _RETRY_SECONDS
            elif taken.has_more:
                self.notify(inbox)

    def _take_chunk(self, inbox: Inbox, result: TurnResult) -> _Taken:
        rows, has_more, failure = inbox.read()
        taken = _Taken(inbox, has_more=has_more or bool(failure), hold_up=failure)
        store = self._state.store
        request_ids = [request_id for request_id, _ in rows]
        answers = store.idempotency.get_many(request_ids)
        receipts = store.receipts.get(request_ids)
        look_ups = 0
        for request_id, message in rows:
            if look_ups == _LOOK_UPS:
                taken.has_more = True
                break
            try:
                if request_id not in receipts:
                    request = _read(message)
                    look_ups += _needs_look_ups(request)
                    self._perform(InboxRow(inbox, request_id), request, answers.get(request_id))
            except Refused as refusal:
                if self._may_pass(refusal):  # The requests behind it wait too, so that the order holds.
                    # On a full disk, a sender should be told rather than made to wait.
                    is_brief = not isinstance(refusal, StoreFailed)
                    if is_brief:
                        self.notify(inbox)
                    return replace(taken, has_more=is_brief, hold_up=str(refusal))
                taken.refusals[request_id] = storable(f"{type(refusal).__name__}: {refusal}")
                result.warnings.append(f"A request stays in the inbox, as it was refused: {refusal}")
                self._last_refusal = self._clock.monotonic, result.warnings[-1]
            else:
                taken.done.append(request_id)
        taken.is_emptied = not taken.has_more
        return taken

    def _is_stuck(self, inbox: Inbox) -> bool:
        return inbox in self._stuck and self._clock.monotonic > self._stuck[inbox][0] + _BEHIND_SECONDS

    def _perform(self, row: InboxRow, request: Submission, answer: bytes | None) -> None:
        """There is an `answer` if the request was sent too, and has taken effect."""
        store, request_id = self._state.store, row.request_id
        if answer is not None:
            if type(request) is Enqueue and isinstance(first := msgpack.decode(answer), int):
                store.receipts.add(request_id, range(first, first + len(request.calls)))
            return
        if bug := self._bugs.get(request_id):
            raise Refused(f"internal error: {bug}")
        if type(request) is Enqueue:
            request = replace(request, options=replace(request.options, receipt=request_id))
        try:
            age = max(self._clock.wall - time_of(request_id), 0.0)
            store.idempotency.add(request_id, encode(self._submissions.perform(request, age, row)))
        except (Refused, StoreError):
            raise
        except Exception as error:
            self._bugs[request_id] = repr(error)
            raise

    def _may_pass(self, refusal: Refused) -> bool:
        """Room may be made on the disk, and the workers that are booting may have the job."""
        if isinstance(refusal, UnknownJob | InvalidArguments):
            return self._state.pools.booted_at is None
        return isinstance(refusal, TryAgain | StoreFailed)


def _read(message: bytes) -> Submission:
    """Anybody who may enqueue can write to an inbox, so nothing else is taken from one."""
    if not isinstance(request := check_readable(message), Submission):
        raise InvalidRequest(f"{type(request).__name__} cannot wait in an inbox")
    return request


def _goes_by_key(request: Request[Any]) -> bool:
    return type(request) is FindRun or (type(request) is Send and request.key is not None)


def _needs_look_ups(request: Submission) -> bool:
    if type(request) is not Enqueue:
        return True
    return bool(request.options.unique or request.options.after or request.options.after_refs)
