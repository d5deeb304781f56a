"""The request handler answers clients' requests, each at most once, and keeps those that have to wait.

A new kind of request needs a class in `sched_protocol.requests` and a case in `RequestHandler._perform`
or, if it only reads the core, in `core/queries/answers.py`.
"""

from itertools import chain
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from sched_protocol import requests
from sched_protocol.errors import Refused, ReloadFailed, StoreFailed, TryAgain
from sched_protocol.pool.messages import OutputWritten, Reloaded
from sched_protocol.wire import Reply, encode
from sched_supervisor.core.backfill import backfill
from sched_supervisor.core.queries import answers, health, run_views
from sched_supervisor.core.store import StoreError

from .inbox import InboxReader
from .state import EngineState
from .submissions import StillInInbox, Submissions
from .turn import IncomingRequest, TurnResult
from .waiting import LongPolls, ReadQueue, is_queued_read

_LATER = object()
"""This stands for the answer to a request that now waits."""
_READS_BETWEEN_SWEEPS = 1000
_FIND_SECONDS = 0.5
"""A question about a request in an inbox is held this long, which is less than a client waits for one try."""


class HandlerError(Exception):
    """A bug of ours came up while this request was served."""

    def __init__(self, incoming: IncomingRequest) -> None:
        super().__init__(f"while serving {type(incoming.request).__name__}")
        self.incoming = incoming


class RequestHandler:
    def __init__(self, state: EngineState, submissions: Submissions, inbox_reader: InboxReader) -> None:
        self._state = state
        self._submissions = submissions
        self._inbox_reader = inbox_reader
        self.reads = ReadQueue()
        self._run_polls = LongPolls(state.clock)
        self._event_polls = LongPolls(state.clock)
        self._reads_until_sweep = _READS_BETWEEN_SWEEPS
        self._reloads: list[IncomingRequest] = []
        self._uncommitted_reloads: list[IncomingRequest] = []
        self._resumed: list[IncomingRequest] = []
        """These stopped waiting in this turn, so they must be served again if it fails."""

    @property
    def deadline(self) -> float:
        return min(self._run_polls.deadline, self._event_polls.deadline, self.reads.deadline)

    def serve(self, incoming: IncomingRequest, result: TurnResult) -> None:
        if incoming.is_abandoned:
            return
        if is_queued_read(incoming.request):
            self._sweep_if_due()
            if self.reads.defer(incoming, result):
                return
        self._serve_now(incoming, result)

    def before_commit(self, result: TurnResult) -> None:
        """Answer the polls whose run has moved or written or whose wait is over, and the reads that fit."""
        if self._run_polls:
            news = [run.id for change in result.changes for run in change.runs]
            news += [event.run for event in result.events if type(event) is OutputWritten]
            news += map(int.from_bytes, self._inbox_reader.settled)
            self._resumed = self._run_polls.wake(news)
            for incoming in self._resumed:
                self.serve(incoming, result)
        for incoming in self.reads.resume(result):
            self._resumed.append(incoming)
            self._serve_now(incoming, result)

    def after_commit(self, result: TurnResult) -> None:
        """Answer the requests that wait for events, or for a reload."""
        self._resumed = []
        if self._event_polls:
            for incoming in self._event_polls.wake(self._state.subscriptions.unread()):
                self.serve(incoming, result)
        if self._reloads and (ends := [event for event in result.events if type(event) is Reloaded]):
            result.replies += [(each.reply_to, reload_reply(each, ends[-1])) for each in self._reloads]
            self._reloads = []
        self._reloads += self._uncommitted_reloads
        self._uncommitted_reloads = []

    def take_waiting(self) -> list[IncomingRequest]:
        """After a failed turn, hand back the requests that wait on the core, to be served afresh."""
        pending = [*self._resumed, *self.reads.take_all(), *self._run_polls.take_all(), *self._reloads]
        self._reloads = []
        self._uncommitted_reloads = []
        self._resumed = []
        return pending

    def _sweep_if_due(self) -> None:
        """Drop the waiting requests whose clients have gone. The more stay, the longer until next time."""
        self._reads_until_sweep -= 1
        if not self._reads_until_sweep:
            left = sum(each.drop_abandoned() for each in (self.reads, self._run_polls, self._event_polls))
            self._reads_until_sweep = left + _READS_BETWEEN_SWEEPS

    def _serve_now(self, incoming: IncomingRequest, result: TurnResult) -> None:
        try:
            if incoming.request.once:
                answer = self._perform_once(incoming)
            elif (value := self._perform(incoming)) is _LATER:
                return
            else:
                answer = encode(value)
        except Refused as refusal:
            if isinstance(refusal, StoreFailed) and type(incoming.request) is requests.Enqueue:
                self._state.refusals.note_refused(incoming.request, str(refusal))
            result.refuse(incoming, refusal)
        except StoreError:
            raise
        except Exception as error:
            raise HandlerError(incoming) from error
        else:
            result.replies.append((incoming.reply_to, Reply(incoming.request_id, Raw(answer))))
            result.answer_bytes += len(answer)

    def _perform_once(self, incoming: IncomingRequest) -> bytes:
        idempotency = self._state.store.idempotency
        answer = idempotency.get(incoming.request_id)
        if answer is None:
            if not (self._state.is_full and incoming.is_deletion):
                self._require_store()
            answer = encode(self._perform(incoming))
            idempotency.add(incoming.request_id, answer)
        return answer

    def _perform(self, incoming: IncomingRequest) -> Any:
        state = self._state
        core = state.core
        match request := incoming.request:
            case requests.Enqueue() | requests.Send() | requests.PutSchedule() | requests.RemoveSchedule():
                if incoming.is_local and self._inbox_reader.is_behind:
                    raise TryAgain("earlier requests are being taken from the inbox")
                if type(request) is requests.Send and request.key:  # Its run may still be in an inbox.
                    self._inbox_reader.find_run(requests.FindRun(*request.key), incoming.request_id)
                return self._submissions.perform(request)
            case requests.FindRequest():
                return self._find_request(incoming, request.request_id)
            case requests.GetRun():
                return self._get_run(incoming, request)
            case requests.ReadOutput():
                page = run_views.output_page(core, request)
                idle = not (page.chunks or page.finished)
                return _LATER if idle and self._run_polls.hold(request.run, incoming, request.wait) else page
            case requests.ReadEvents():
                events = state.subscriptions.read(request)
                idle = request.cursor is not None and not events.events and events.missed == 0
                waits = idle and self._event_polls.hold(request.subscription, incoming, request.wait)
                return _LATER if waits else events
            case requests.Unsubscribe():
                return state.subscriptions.unsubscribe(request.subscription)
            case requests.ChangeRuns():
                ended = sum(run.stage == "cancelled" for run in core.store.runs.get(incoming.stopped))
                changed = core.run_admin.apply(request)
                return replace(changed, count=changed.count + ended)
            case requests.SetSchedulePaused():
                return core.job_admin.set_schedule_paused(request)
            case requests.Backfill():
                return backfill(core, request)
            case requests.SetPaused():
                return core.job_admin.set_paused(request)
            case requests.CancelJob():
                return core.job_admin.cancel(request.job)
            case requests.AddKey() | requests.RevokeKey() | requests.ListKeys():
                return state.keys.answer(request, state.clock.wall)
            case requests.Reload():
                self._start_reload(incoming)
                return _LATER
            case requests.Stop():
                state.stopping = True
                return None
            case requests.GetStatus():
                return state.status()
            case requests.FindRun():
                return self._inbox_reader.find_run(request, incoming.request_id)
            case requests.ListProblems():
                found = chain(state.problems(), self._inbox_reader.problems())
                return health.in_order(each for each in found if request.takes(each))
            # During a store error the core knows no workers, and would blame their lack.
            case requests.Explain() if state.store_error:
                why = answers.read(core, request)
                problems = [each for each in why.problems if each.kind in ("failing", "missed")]
                return replace(why, holds=[str(state.store_error)], problems=problems)
            case requests.ExplainRun() if state.store_error:
                return answers.read(core, request) and [str(state.store_error)]
            case requests.ReadActivity():
                return state.activity.read(request.span)
            case requests.SaveIncidents():
                return state.store.activity.save_incidents(request.incidents)
            case requests.ReadIncidents():
                return state.store.activity.incidents()
            case requests.ReadMeters():
                return state.metrics.jobs
        return answers.read(core, request)

    def _get_run(self, incoming: IncomingRequest, request: requests.GetRun) -> Any:
        """A short run is waited for, and its result given, without a read of the store."""
        core, run = self._state.core, request.run
        if request.is_for_result and (success := core.transitions.results.by_run.get(run)):
            return success
        if core.workers.holder(run) and self._run_polls.hold(run, incoming, request.wait):
            return _LATER
        status = run_views.own_status(core, run)
        if not status.finished and self._run_polls.hold(run, incoming, request.wait):
            return _LATER
        if request.is_for_result and status.state == "succeeded":
            return requests.Success(run, status.job, status.packed_result, status.error)
        return run_views.with_steps(core, status)

    def _find_request(self, incoming: IncomingRequest, request_id: bytes) -> Any:
        try:
            return self._submissions.find(request_id)
        except StillInInbox:
            if self._run_polls.hold(int.from_bytes(request_id), incoming, _FIND_SECONDS):
                return _LATER
            raise TryAgain("the run is safe in the inbox, and has no id until it is taken") from None

    def _start_reload(self, incoming: IncomingRequest) -> None:
        self._require_store()
        if self._state.stopping:
            raise Refused("the supervisor is stopping")
        if self._state.pools.booted_at is None or not self._state.pools.reload():
            raise TryAgain("the workers are still booting")
        self._uncommitted_reloads.append(incoming)

    def _require_store(self) -> None:
        if store_error := self._state.store_error:
            raise type(store_error)(*store_error.args)


def reload_reply(incoming: IncomingRequest, ended: Reloaded) -> Reply:
    if ended.error:
        return Reply.refusing(incoming.request_id, ReloadFailed(ended.error))
    return Reply(incoming.request_id, Raw(encode(None)))
