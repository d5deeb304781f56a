"""A submission is a request that can do without its answer, and so can wait for a commit or in an inbox."""

from collections.abc import Iterator, Sequence
from typing import Any, Generic

from msgspec.structs import replace

from sched_jobs.net.retry import RetryingTransport
from sched_jobs.transport import Transport
from sched_protocol.errors import SchedError
from sched_protocol.requests import Answer, Enqueue, Request, Send, check_enqueue
from sched_protocol.values import pack_meta
from sched_protocol.wire import check_readable, encode_request, new_request_id

from .receipt import NotCommitted, Pending, Receipt, known_id


class Submission(Generic[Answer]):
    __slots__ = ("_parents", "_request", "answer", "receipt", "remote", "transport")

    def __init__(
        self, transport: Transport, request: Request[Answer], parents: Sequence[int | Pending] = ()
    ) -> None:
        """The `parents` are the runs of `after=`, or the one that a message is for."""
        self.transport = transport
        self.remote = transport if isinstance(transport, RetryingTransport) else None
        """It is None for an engine in this process, which always answers and reads no inbox."""
        self.answer: Answer | None = None
        self.receipt = Receipt(_request_id_after(parents) if parents else new_request_id())
        self._request: Request[Any] = request
        self._parents = parents
        if type(request) is Enqueue and len(request.calls) > 1:  # One run cannot fail this check.
            options = request.options
            count = len({known_id(run) or str(run) for run in parents})
            check_enqueue(request.calls, count, options.unique, pack_meta(options.meta))

    @property
    def follows_held_run(self) -> bool:
        return any(isinstance(run, Pending) and run.receipt.state == "held" for run in self._parents)

    @property
    def is_message(self) -> bool:
        return type(self._request) is Send

    def send(self) -> None:
        request, receipt = self._ready_request(), self.receipt
        if self.remote:
            self._note_answer(self.remote.submit(receipt.request_id, request, receipt.state == "held"))
        else:
            self._note_answer(self.transport.request(request))

    async def asend(self) -> None:
        request, receipt = self._ready_request(), self.receipt
        if self.remote:
            self._note_answer(await self.remote.asubmit(receipt.request_id, request, receipt.state == "held"))
        else:
            self._note_answer(await self.transport.arequest(request))

    def release(self) -> None:
        """Send what was held, now that its transaction has committed."""
        for each in self._due():
            try:
                each.send()
            except SchedError as error:
                each.receipt.error = error

    async def arelease(self) -> None:
        for each in self._due():
            try:
                await each.asend()
            except SchedError as error:
                each.receipt.error = error

    def hold(self) -> None:
        """It will be sent after a commit, when a refusal comes too late. So it is checked now."""
        self.receipt.state = "held"
        if type(request := self._request) is Enqueue:
            self._request = replace(
                request, options=replace(request.options, receipt=self.receipt.request_id)
            )
        check_readable(encode_request(self.receipt.request_id, self._request))

    def as_row(self) -> tuple[bytes, bytes]:
        """The row of a store's inbox by which it becomes part of the application's transaction."""
        message = encode_request(self.receipt.request_id, self._ready_request())
        check_readable(message)
        self.receipt.state = "in_transaction"
        return self.receipt.request_id, message

    def _due(self) -> "Iterator[Submission[Any]]":
        """This one unless it must wait, then those that have waited for it. It raises any error last."""
        due: list[Submission[Any]] = [self]
        error = None
        for each in due:
            if not each._awaits_parent():
                yield each
                due += each._end_hold()
                error = error or each.receipt.error
        if error:
            raise error

    def _awaits_parent(self) -> bool:
        """A parent's transaction may commit after this one's. If it never does, this run is not needed."""
        for run in self._parents:
            if isinstance(run, Pending) and (parent := run.receipt).state == "held":
                parent.followers[self] = True
                # If another thread has sent the parent meanwhile, whoever pops the follower sends it.
                if parent.state == "held" or not parent.followers.pop(self, False):
                    return True
        return False

    def _ready_request(self) -> Request[Answer]:
        """A parent may have got its id since the call. The supervisor looks the others up."""
        request = self._request
        if not self._parents:
            return request
        if self.follows_held_run:
            raise NotCommitted(
                "The run awaits a commit, so send its message in the same way."
                if self.is_message
                else "after= names a run that awaits a commit, so enqueue this one in the same way."
            )
        ids = dict.fromkeys(run_id for run in self._parents if (run_id := known_id(run)) is not None)
        pending = [run for run in self._parents if isinstance(run, Pending) and known_id(run) is None]
        refs = dict.fromkeys((run.receipt.request_id, run.place) for run in pending)
        if type(request) is not Enqueue:
            return replace(request, run=next(iter(ids), None), ref=next(iter(refs), None))
        return replace(self._request, options=replace(request.options, after=(*ids,), after_refs=(*refs,)))

    def _note_answer(self, answer: Answer | None) -> None:
        self.answer = answer
        if type(self._request) is Enqueue and isinstance(answer, int):
            self.receipt.ids = range(answer, answer + len(self._request.calls))

    def _end_hold(self) -> "list[Submission[Any]]":
        """Returns the submissions that have waited for this one."""
        self.receipt.state = "sent"
        followers = self.receipt.followers
        return [each for each in list(followers) if followers.pop(each, False)]


def _request_id_after(parents: Sequence[int | Pending]) -> bytes:
    """A store's inbox goes by request id, and a parent must come first whatever the clocks say."""
    request_id = new_request_id()
    latest = max((run.receipt.request_id for run in parents if isinstance(run, Pending)), default=b"")
    if latest < request_id:
        return request_id
    return min(int.from_bytes(latest[:8]) + 1, 2**64 - 1).to_bytes(8) + request_id[8:]
