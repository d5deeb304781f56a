"""Answers clients' requests, each at most once, and keeps those that wait for something."""

from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from sched_protocol import requests
from sched_protocol.errors import (
    Forbidden,
    InvalidRequest,
    Refused,
    ReloadFailed,
    StoreFailed,
    TryAgain,
    UnknownRun,
)
from sched_protocol.pool.messages import OutputWritten, Reloaded
from sched_protocol.wire import Reply, encode
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.queries import explanation, views
from sched_supervisor.core.store import StoreError

from .events import Subscriptions
from .long_polls import LongPolls
from .refusals import Refusals
from .turn import IncomingRequest, TurnResult

if TYPE_CHECKING:
    from .engine import Engine

_LATER: Any = object()
_NOTHING = Raw(encode(None))


class HandlerError(Exception):
    """A fault of ours, met while serving this request."""

    def __init__(self, incoming: IncomingRequest) -> None:
        super().__init__(f"while serving {type(incoming.request).__name__}")
        self.incoming = incoming


class RequestHandler:
    def __init__(self, engine: "Engine", subscriptions: Subscriptions, clock: Clock) -> None:
        self._engine = engine
        self._subscriptions = subscriptions
        self._clock = clock
        self._for_runs = LongPolls()
        self._for_events = LongPolls()
        self.refusals = Refusals(clock)
        self._for_reload: list[IncomingRequest] = []
        self._ordering_reload: list[IncomingRequest] = []
        self._revisited: list[IncomingRequest] = []

    @property
    def deadline(self) -> float:
        return min(self._for_runs.deadline, self._for_events.deadline, self._engine.reads.deadline)

    def serve(self, incoming: IncomingRequest, result: TurnResult) -> None:
        if not self._engine.reads.defer(incoming, result):
            self._serve(incoming, result)

    def _serve(self, incoming: IncomingRequest, result: TurnResult) -> None:
        try:
            if incoming.request.admin and not incoming.admin:
                raise Forbidden("this client may enqueue and read, but not administer")
            answer = self._answer_once(incoming) if incoming.request.once else self._answer(incoming)
        except Refused as refusal:
            if isinstance(refusal, StoreFailed) and type(incoming.request) is requests.Enqueue:
                self.refusals.note_refused(incoming.request, str(refusal))
            result.replies.append((incoming.reply_to, Reply.refusing(incoming.request_id, refusal)))
        except StoreError:
            raise
        except Exception as error:
            raise HandlerError(incoming) from error
        else:
            if answer is not _LATER:
                result.replies.append((incoming.reply_to, Reply(incoming.request_id, Raw(answer))))
                result.answer_bytes += len(answer)

    def revisit(self, result: TurnResult) -> None:
        """Before the commit: answer those whose run has moved or written, or whose wait is over."""
        if self._for_runs:
            news = [run.id for change in result.changes for run in change.runs]
            news += [event.run for event in result.events if type(event) is OutputWritten]
            self._revisited = self._for_runs.wake(news, self._clock.monotonic)
            for incoming in self._revisited:
                self.serve(incoming, result)
        for incoming in self._engine.reads.resume(result):
            self._revisited.append(incoming)
            self._serve(incoming, result)

    def seal(self, result: TurnResult) -> None:
        """After the commit: answer those who wait for events, or for a reload."""
        self._revisited = []
        if self._for_events:
            for incoming in self._for_events.wake(self._subscriptions.unread(), self._clock.monotonic):
                self.serve(incoming, result)
        if self._for_reload and (ends := [event for event in result.events if type(event) is Reloaded]):
            if error := ends[-1].error:
                refuse(self._for_reload, ReloadFailed(error), result)
            else:
                result.replies += [
                    (incoming.reply_to, Reply(incoming.request_id, _NOTHING)) for incoming in self._for_reload
                ]
            self._for_reload = []
        self._for_reload += self._ordering_reload
        self._ordering_reload = []

    def recall(self) -> list[IncomingRequest]:
        """The turn is void: hand back the requests that wait on the core, to be served afresh."""
        pending = [
            *self._revisited,
            *self._engine.reads.recall(),
            *self._for_runs.wake_all(),
            *self._for_reload,
        ]
        self._for_reload = []
        self._ordering_reload = []
        self._revisited = []
        return pending

    def _answer_once(self, incoming: IncomingRequest) -> bytes:
        idempotency = self._engine.core.store.idempotency
        answer = idempotency.get(incoming.request_id)
        if answer is None:
            if not (self._engine.is_full and deletes(incoming)):
                self._require_store()
            answer = self._answer(incoming)
            idempotency.add(incoming.request_id, answer)
        return answer

    def _require_store(self) -> None:
        if store_error := self._engine.store_error:
            raise type(store_error)(*store_error.args)

    def _answer(self, incoming: IncomingRequest) -> bytes:
        answer = self._perform(incoming)
        return _LATER if answer is _LATER else encode(answer)

    def _perform(self, incoming: IncomingRequest) -> Any:
        engine = self._engine
        core = self._engine.core
        now = self._clock.monotonic
        match request := incoming.request:
            case requests.Enqueue():
                first = core.admission.enqueue(request)
                self.refusals.note_accepted(request)
                return first
            case requests.GetRun():
                status = views.run_status(core, request.run)
                waits = not status.finished and self._for_runs.hold(request.run, incoming, request.wait, now)
                return _LATER if waits else status
            case requests.ReadOutput():
                page = views.output_page(core, request)
                idle = not (page.chunks or page.finished)
                return (
                    _LATER if idle and self._for_runs.hold(request.run, incoming, request.wait, now) else page
                )
            case requests.ReadEvents():
                events = self._subscriptions.read(request)
                idle = request.cursor is not None and not events.events and events.missed == 0
                waits = idle and self._for_events.hold(request.subscription, incoming, request.wait, now)
                return _LATER if waits else events
            case requests.Unsubscribe():
                return self._subscriptions.unsubscribe(request.subscription)
            case requests.PutSchedule():
                return views.schedule_info(core.put_schedule(request))
            case requests.RemoveSchedule():
                job = core.catalog.get(request.job)
                return job is not None and core.schedule_runner.remove(job.spec.name, request.name)
            case requests.ChangeRuns():
                ended = sum(run.stage == "cancelled" for run in core.store.runs.get(incoming.stopped))
                changed = core.changes.apply(request)
                return requests.Changed(changed.count + ended, changed.cursor)
            case requests.SetPaused():
                return core.set_paused(request)
            case requests.CancelJob():
                return core.cancel_job(request.job)
            case requests.AddKey() | requests.RevokeKey() | requests.ListKeys():
                return engine.keys.answer(request, self._clock.wall)
            case requests.Reload():
                return self._reload(incoming)
            case requests.Stop():
                engine.stopping = True
                return None
            case _:
                return self._look_up(request)

    def _look_up(self, request: requests.Request[Any]) -> Any:
        engine = self._engine
        core = self._engine.core
        match request:
            case requests.GetStatus():
                return engine.status()
            case requests.FindRun():
                if held := core.store.unique_keys.holder(request.job, request.unique):
                    return held[0]
                raise UnknownRun(f"No run of {request.job} in the history has that unique key.")
            case requests.ListRuns():
                return views.run_page(core, request)
            case requests.ListJobs():
                return views.job_page(core, request.after)
            case requests.ListSchedules():
                return views.schedule_page(core, request)
            case requests.ListSlots():
                return views.slot_page(core, request)
            case requests.ListQueues():
                return views.queues(core)
            case requests.ListWorkers():
                return views.workers(core)
            case requests.ListProblems():
                return list(islice(engine.problems(), requests.CHUNK))
            case requests.ReadMeters():
                return engine.metrics.jobs
            case requests.Explain():
                return explanation.explain(core, request.job)
        raise InvalidRequest(f"{type(request).__name__} is not a request that can be answered")

    def _reload(self, incoming: IncomingRequest) -> Any:
        self._require_store()
        if self._engine.stopping:
            raise Refused("the supervisor is stopping")
        if self._engine.pools.booted_at is None or not self._engine.pools.reload():
            raise TryAgain("the workers are still booting")
        self._ordering_reload.append(incoming)
        return _LATER


def deletes(incoming: IncomingRequest) -> bool:
    return type(incoming.request) is requests.ChangeRuns and incoming.request.action == "delete"


def refuse(pending: Iterable[IncomingRequest], refusal: Refused, result: TurnResult) -> None:
    result.replies += [
        (incoming.reply_to, Reply.refusing(incoming.request_id, refusal)) for incoming in pending
    ]
