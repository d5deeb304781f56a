"""Each turn takes a chunk from the inboxes that have something, ahead of the requests that were sent.

The clients count on these requests, and are not there to receive a refusal, so none is ever dropped.
"""

from collections.abc import Sequence
from math import inf

from msgspec import Struct, msgpack
from msgspec.structs import replace

from sched_protocol.errors import InvalidArguments, InvalidRequest, Refused, StoreFailed, TryAgain, UnknownJob
from sched_protocol.requests import Enqueue, Options, PutSchedule, RemoveSchedule
from sched_protocol.text import storable
from sched_protocol.wire import Unreadable, decode_request, encode, time_of
from sched_supervisor.core.store import StoreError
from sched_supervisor.store.inbox import Inbox

from .state import EngineState
from .submissions import Submission, Submissions
from .turn import TurnResult

_LOOK_UPS = 25
"""A request with a unique key, parents or a schedule costs round trips of its own, so a turn takes few."""
_RETRY_SECONDS = 0.1


class _Taken(Struct):
    """This is what one turn has done with one inbox."""

    inbox: Inbox
    done: list[bytes] = []
    refusals: dict[bytes, str] = {}
    has_more: bool = False
    must_wait: bool = False

    def remove(self) -> None:
        if (self.done or self.refusals) and not self.inbox.remove(self.done, self.refusals):
            self.must_wait = True


class InboxReader:
    def __init__(self, state: EngineState, inboxes: Sequence[Inbox], submissions: Submissions) -> None:
        self._state = state
        self._inboxes = inboxes
        self._submissions = submissions
        self._due_at = dict.fromkeys(inboxes, -inf)
        self._taken: list[_Taken] = []
        self._bugs: dict[bytes, str] = {}
        """A request that has voided a turn is refused in the next."""

    @property
    def deadline(self) -> float:
        return min(self._due_at.values()) if self._due_at else inf

    @property
    def is_behind(self) -> bool:
        """Whether a request that was sent now would overtake those that its client has left in the folder."""
        return bool(self._taken) and any(each.has_more and not each.inbox.is_in_store for each in self._taken)

    @property
    def settled(self) -> list[bytes]:
        """The ids of the requests that this turn has performed or refused."""
        return [request_id for each in self._taken for request_id in (*each.done, *each.refusals)]

    def notify(self, inbox: Inbox | None = None) -> None:
        """Have the next turn read this inbox, or all."""
        self._due_at.update(dict.fromkeys([inbox] if inbox else self._inboxes, -inf))

    def take(self, result: TurnResult) -> None:
        self._taken = []
        for inbox in self._inboxes if self._due_at else ():
            if self._due_at.get(inbox, inf) <= self._state.clock.monotonic:
                self._taken.append(taken := self._take_chunk(inbox, result))
                if inbox.is_in_store:
                    taken.remove()

    def after_commit(self) -> None:
        """Until now, a failure would leave each inbox due and whole."""
        for taken in self._taken:
            if not taken.inbox.is_in_store:
                taken.remove()
            if taken.must_wait:
                self._due_at[taken.inbox] = self._state.clock.monotonic + _RETRY_SECONDS
            elif not taken.has_more:
                del self._due_at[taken.inbox]

    def _take_chunk(self, inbox: Inbox, result: TurnResult) -> _Taken:
        rows, has_more = inbox.read()
        taken = _Taken(inbox, has_more=has_more)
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
                    self._perform(request_id, request, answers.get(request_id))
            except Refused as refusal:
                if self._may_pass(refusal):  # The requests behind it wait too, so that the order holds.
                    return replace(taken, has_more=False, must_wait=True)
                taken.refusals[request_id] = storable(f"{type(refusal).__name__}: {refusal}")
                result.warnings.append(f"A request stays in the inbox, as it was refused: {refusal}")
            else:
                taken.done.append(request_id)
        return taken

    def _perform(self, request_id: bytes, request: Submission, answer: bytes | None) -> None:
        """There is an `answer` if the request was sent too, and has taken effect."""
        store = self._state.store
        if answer is not None:
            if type(request) is Enqueue:
                self._note_runs(request_id, msgpack.decode(answer), len(request.calls))
            return
        if bug := self._bugs.get(request_id):
            raise Refused(f"internal error: {bug}")
        if type(request) is Enqueue:
            age = max(self._state.clock.wall - time_of(request_id), 0.0)
            request = replace(request, options=replace(_aged(request.options, age), receipt=request_id))
        try:
            store.idempotency.add(request_id, encode(self._submissions.perform(request)))
        except (Refused, StoreError):
            raise
        except Exception as error:
            self._bugs[request_id] = repr(error)
            raise

    def _note_runs(self, request_id: bytes, first: object, count: int) -> None:
        store = self._state.store
        # A receipt is deleted with its last run, so it must not come after that.
        if isinstance(first, int) and store.runs.stages([first + count - 1]):
            store.receipts.add(request_id, range(first, first + count))

    def _may_pass(self, refusal: Refused) -> bool:
        """Room may be made on the disk, and the workers that are booting may have the job."""
        if isinstance(refusal, UnknownJob | InvalidArguments):
            return self._state.pools.booted_at is None
        return isinstance(refusal, TryAgain | StoreFailed)


def _read(message: bytes) -> Submission:
    """Anybody who may enqueue can write to an inbox, so nothing else is taken from one."""
    try:
        _, request = decode_request(message)
    except Unreadable as error:
        raise InvalidRequest(str(error)) from None
    if not isinstance(request, Enqueue | PutSchedule | RemoveSchedule):
        raise InvalidRequest(f"{type(request).__name__} cannot wait in an inbox")
    return request


def _needs_look_ups(request: Submission) -> bool:
    if type(request) is not Enqueue:
        return True
    return bool(request.options.unique or request.options.after or request.options.after_refs)


def _aged(options: Options, age: float) -> Options:
    """Durations count from the call, as they would have if it had been answered."""
    return replace(
        options,
        delay=options.delay and max(options.delay - age, 0.0),
        unique_for=options.unique_for and max(options.unique_for - age, 0.0),
    )
