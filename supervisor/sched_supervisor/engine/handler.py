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
from sched_protocol.pool.messages import Reloaded, Wrote
from sched_protocol.wire import Reply, encode
from sched_supervisor.core.clock import Clock
from sched_supervisor.core.queries import explanation, views
from sched_supervisor.core.store import StoreError

from .events import Feed
from .long_polls import Waiting
from .refusals import Refusals
from .turn import Ask, Outbox

if TYPE_CHECKING:
    from .engine import Engine

_LATER: Any = object()
_NOTHING = Raw(encode(None))


class Mishap(Exception):
    """A fault of ours, met while serving this request."""

    def __init__(self, ask: Ask) -> None:
        super().__init__(f"while serving {type(ask.request).__name__}")
        self.ask = ask


class Desk:
    def __init__(self, engine: "Engine", feed: Feed, clock: Clock) -> None:
        self._engine, self._feed, self._clock = engine, feed, clock
        self._for_runs, self._for_events = Waiting(), Waiting()
        self.refusals = Refusals(clock)
        self._for_reload: list[Ask] = []
        self._ordering_reload: list[Ask] = []
        self._revisited: list[Ask] = []

    @property
    def deadline(self) -> float:
        return min(self._for_runs.deadline, self._for_events.deadline, self._engine.reads.deadline)

    def serve(self, ask: Ask, outbox: Outbox) -> None:
        if not self._engine.reads.defer(ask, outbox):
            self._serve(ask, outbox)

    def _serve(self, ask: Ask, outbox: Outbox) -> None:
        try:
            if ask.request.admin and not ask.admin:
                raise Forbidden("this client may enqueue and read, but not administer")
            answer = self._answer_once(ask) if ask.request.once else self._answer(ask)
        except Refused as refusal:
            if isinstance(refusal, StoreFailed) and type(ask.request) is requests.Enqueue:
                self.refusals.note_refused(ask.request, str(refusal))
            outbox.replies.append((ask.asker, Reply.refusing(ask.token, refusal)))
        except StoreError:
            raise
        except Exception as error:
            raise Mishap(ask) from error
        else:
            if answer is not _LATER:
                outbox.replies.append((ask.asker, Reply(ask.token, Raw(answer))))
                outbox.answer_bytes += len(answer)

    def revisit(self, outbox: Outbox) -> None:
        """Before the commit: answer those whose run has moved or written, or whose wait is over."""
        if self._for_runs:
            news = [run.id for change in outbox.changes for run in change.runs]
            news += [fact.run for fact in outbox.facts if type(fact) is Wrote]
            self._revisited = self._for_runs.wake(news, self._clock.monotonic)
            for ask in self._revisited:
                self.serve(ask, outbox)
        for ask in self._engine.reads.resume(outbox):
            self._revisited.append(ask)
            self._serve(ask, outbox)

    def seal(self, outbox: Outbox) -> None:
        """After the commit: answer those who wait for events, or for a reload."""
        self._revisited = []
        if self._for_events:
            for ask in self._for_events.wake(self._feed.unread(), self._clock.monotonic):
                self.serve(ask, outbox)
        if self._for_reload and (ends := [fact for fact in outbox.facts if type(fact) is Reloaded]):
            if error := ends[-1].error:
                refuse(self._for_reload, ReloadFailed(error), outbox)
            else:
                outbox.replies += [(ask.asker, Reply(ask.token, _NOTHING)) for ask in self._for_reload]
            self._for_reload = []
        self._for_reload += self._ordering_reload
        self._ordering_reload = []

    def recall(self) -> list[Ask]:
        """The turn is void: hand back the requests that wait on the core, to be served afresh."""
        asks = [*self._revisited, *self._engine.reads.recall(), *self._for_runs.wake_all(), *self._for_reload]
        self._for_reload, self._ordering_reload, self._revisited = [], [], []
        return asks

    def _answer_once(self, ask: Ask) -> bytes:
        receipts = self._engine.core.ledger.receipts
        answer = receipts.get(ask.token)
        if answer is None:
            if not (self._engine.is_full and deletes(ask)):
                self._require_store()
            answer = self._answer(ask)
            receipts.add(ask.token, answer)
        return answer

    def _require_store(self) -> None:
        if trouble := self._engine.trouble:
            raise type(trouble)(*trouble.args)

    def _answer(self, ask: Ask) -> bytes:
        answer = self._perform(ask)
        return _LATER if answer is _LATER else encode(answer)

    def _perform(self, ask: Ask) -> Any:
        engine, core, now = self._engine, self._engine.core, self._clock.monotonic
        match request := ask.request:
            case requests.Enqueue():
                first = core.intake.enqueue(request)
                self.refusals.note_accepted(request)
                return first
            case requests.GetRun():
                status = views.run_status(core, request.run)
                waits = not status.finished and self._for_runs.hold(request.run, ask, request.wait, now)
                return _LATER if waits else status
            case requests.ReadOutput():
                page = views.output_page(core, request)
                idle = not (page.chunks or page.finished)
                return _LATER if idle and self._for_runs.hold(request.run, ask, request.wait, now) else page
            case requests.ReadEvents():
                events = self._feed.read(request)
                idle = request.cursor is not None and not events.events and events.missed == 0
                waits = idle and self._for_events.hold(request.subscription, ask, request.wait, now)
                return _LATER if waits else events
            case requests.Unsubscribe():
                return self._feed.unsubscribe(request.subscription)
            case requests.PutSchedule():
                return views.schedule_info(core.put_schedule(request))
            case requests.RemoveSchedule():
                job = core.catalog.get(request.job)
                return job is not None and core.timetable.remove(job.spec.name, request.name)
            case requests.ChangeRuns():
                ended = sum(run.stage == "cancelled" for run in core.ledger.runs.get(ask.stopped))
                changed = core.changes.apply(request)
                return requests.Changed(changed.count + ended, changed.cursor)
            case requests.SetPaused():
                return core.set_paused(request)
            case requests.CancelJob():
                return core.cancel_job(request.job)
            case requests.AddKey() | requests.RevokeKey() | requests.ListKeys():
                return engine.keys.answer(request, self._clock.wall)
            case requests.Reload():
                return self._reload(ask)
            case requests.Stop():
                engine.stopping = True
                return None
            case _:
                return self._look_up(request)

    def _look_up(self, request: requests.Request[Any]) -> Any:
        engine, core = self._engine, self._engine.core
        match request:
            case requests.GetStatus():
                return engine.status()
            case requests.FindRun():
                if held := core.ledger.ties.key_holder(request.job, request.unique):
                    return held[0]
                raise UnknownRun(f"No run of {request.job} in the history has that unique key.")
            case requests.ListRuns():
                return views.run_page(core, request)
            case requests.ListJobs():
                return views.job_page(core, request.after)
            case requests.ListSchedules():
                return views.schedule_page(core, request)
            case requests.ListQueues():
                return views.queues(core)
            case requests.ListWorkers():
                return views.workers(core)
            case requests.ListProblems():
                return list(islice(engine.problems(), requests.PIECE))
            case requests.ReadMeters():
                return engine.meters.jobs
            case requests.Explain():
                return explanation.explain(core, request.job)
        raise InvalidRequest(f"{type(request).__name__} is not a request that can be answered")

    def _reload(self, ask: Ask) -> Any:
        self._require_store()
        if self._engine.stopping:
            raise Refused("the supervisor is stopping")
        if self._engine.pools.booted_at is None or not self._engine.pools.reload():
            raise TryAgain("the workers are still booting")
        self._ordering_reload.append(ask)
        return _LATER


def deletes(ask: Ask) -> bool:
    return type(ask.request) is requests.ChangeRuns and ask.request.action == "delete"


def refuse(asks: Iterable[Ask], refusal: Refused, outbox: Outbox) -> None:
    outbox.replies += [(ask.asker, Reply.refusing(ask.token, refusal)) for ask in asks]
