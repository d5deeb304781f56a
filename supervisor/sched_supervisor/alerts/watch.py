"""The watcher polls the supervisor once a second, and turns what is wrong into notices."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from sched_jobs import Client, Event, Refused, UnknownJob, Unreachable
from sched_jobs.client.events import Subscription
from sched_protocol.durations import MINUTE, format_duration
from sched_protocol.records import Problem, Reason, RunState
from sched_protocol.requests import CHUNK

from .delivery import Endpoint
from .incidents import Incidents, Notice

STARVED_SECONDS = 5 * MINUTE
_ROUND_SECONDS = 1.0
_JOBS_A_ROUND = 50
_LOOK_BACK = timedelta(seconds=30)
_WATCHED_STATES: tuple[RunState, ...] = ("failed", "skipped")
_MISSED: tuple[Reason, ...] = ("missed_while_down", "missed_while_stalled", "missed_without_holidays")
"""A pause is somebody's wish, so the slots that it costs are no news."""
_TITLES = {
    "store": ("The store refuses writes", "The store takes writes again"),
    "inbox": ("Enqueues are not getting out of an inbox", "The inboxes have no new trouble"),
    "boot": ("Workers cannot boot on {}", "Workers boot again on {}"),
    "no_worker": (
        "{} is not running: no worker has it, in a form that fits",
        "{} no longer waits for a worker",
    ),
    "hung": ("The schedule of {} is not running: a run hangs", "{} no longer hangs"),
    "crash_loop": ("{} is in a crash loop", "{} has stopped crashing"),
    "schedule": (
        "A schedule of {} is not running",
        "The schedules of {} can be read again, and fit its code",
    ),
    "starved": ("The schedule of {} is not running: its run cannot start", "{} no longer waits"),
    "stalled": ("The supervisor does not answer", "The supervisor answers again"),
}

Conditions = dict[tuple[str, str], str]
"""This maps the kind and subject of all that is wrong just now to its description."""
_STALLED = ("stalled", "")


class Watcher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._incidents = Incidents()
        self._events: Subscription | None = None
        self._looked_up: set[tuple[int, datetime | None]] = set()
        self._conditions: Conditions = {}
        self._awaiting_success: dict[tuple[str, str], datetime] = {}
        self._skipping: set[str] = set()
        self._host = ""

    def follow(self, endpoints: Sequence[Endpoint]) -> NoReturn:
        while True:
            if notices := self.poll():
                for endpoint in endpoints:
                    endpoint.post(notices, self._host)
            time.sleep(_ROUND_SECONDS)

    def poll(self) -> list[Notice]:
        """Look at the supervisor, and return the notices that are due."""
        with suppress(Refused):  # as while the store is away, which is a condition of its own
            try:
                self._update_conditions(self._find_conditions())
                self._read_events()
                self._check_recoveries()
            except Unreachable as error:
                self._update_conditions(self._conditions | {_STALLED: str(error)})
        return self._incidents.due(time.monotonic())

    def _find_conditions(self) -> Conditions:
        problems: Conditions = {
            (_kind_of(found), found.subject): found.text
            for found in self._client.health()
            if _kind_of(found) in _TITLES
        }
        if any(kind == "store" for kind, _ in problems):  # it hides the others, which are not over for that
            return {key: text for key, text in self._conditions.items() if key != _STALLED} | problems
        return problems | self._starved()

    def _read_events(self) -> None:
        if self._events is None:
            self._events = self._subscribe()
        deadline = time.monotonic() + _ROUND_SECONDS
        while time.monotonic() < deadline and (event := self._events.get(0)):
            self._on_event(event)

    def _subscribe(self) -> Subscription:
        """The first runs can fail before this process has started, so they are looked up."""
        status = self._client.status()
        self._host = status.host
        events = self._client.events(names=_WATCHED_STATES)
        since = max(status.started_at, datetime.now(UTC) - _LOOK_BACK)
        for state in _WATCHED_STATES:
            for run in reversed(self._client.runs(state=state, since=since, limit=CHUNK)):
                self._record_run(
                    state, run.job, run.id, run.error or "", run.reason, run.finished_at or since
                )
                self._looked_up.add((run.id, run.finished_at))
        return events

    def _on_event(self, event: Event) -> None:
        # An event without a run stands for dropped ones, and the flood that dropped them is reported anyway.
        if event.job and event.run and (event.run, event.at) not in self._looked_up:
            data = event.data
            self._record_run(event.event, event.job, event.run, data["error"] or "", data["reason"], event.at)

    def _record_run(
        self, state: str, job: str, run: int, error: str, reason: str | None, at: datetime
    ) -> None:
        if state == "failed":
            title = f"{job} failed"
            text = f"Run {run} of {job} failed for good: {error}"
        elif reason in _MISSED:
            title = f"{job} missed slots"
            text = f"Slots of {job} were {error}."
        else:
            self._skipping.add(job)
            return
        notice = Notice(title, f"{text}\nSee `sched show {run}`.")
        self._incidents.record((state, job), notice, time.monotonic())
        self._awaiting_success[state, job] = at

    def _check_recoveries(self) -> None:
        """A few jobs a round, in turn, so that many failing jobs are no burden."""
        for (state, name), since in list(self._awaiting_success.items())[:_JOBS_A_ROUND]:
            try:
                job = self._client.why(name).job
            except UnknownJob:
                job = None
            del self._awaiting_success[state, name]
            if job and job.last_state == "succeeded" and job.last_success_at and job.last_success_at >= since:
                recovery = Notice(f"{name} recovered", f"A run of {name} has succeeded.", good=True)
                self._incidents.resolve((state, name), recovery)
            elif job:
                self._awaiting_success[state, name] = since

    def _starved(self) -> Conditions:
        """Schedules that skip their slots behind a run that has yet to start."""
        conditions: Conditions = {}
        for job in list(self._skipping):
            queued = self._client.runs(job=job, state="queued", limit=_JOBS_A_ROUND)
            slots = [run.due_at.timestamp() for run in queued if run.schedule is not None]
            if not slots:
                self._skipping.remove(job)
            elif (waited := time.time() - min(slots)) >= STARVED_SECONDS:
                why = self._client.why(job)
                if why.job.state != "paused" and why.job.workers and not why.job.runs["running"]:
                    length = format_duration(round(waited))
                    text = f"A run of {job} has waited for {length}, so slots are skipped."
                    conditions["starved", job] = " ".join([text, *why.holds])
        return conditions

    def _update_conditions(self, conditions: Conditions) -> None:
        for key in conditions.keys() | self._conditions.keys():
            kind, subject = key
            bad, good = (title.format(subject) for title in _TITLES[kind])
            if key not in conditions:
                self._incidents.resolve(key, Notice(f"Recovered: {good}", f"{good}.", good=True))
            elif key in self._conditions:  # seen twice, so more than a worker being replaced
                self._incidents.record(key, Notice(bad, conditions[key]), time.monotonic(), lasting=True)
        self._conditions = conditions


def _kind_of(problem: Problem) -> str:
    """An inbox's problem travels as the store's, since clients of 0.1.0 cannot read a new kind."""
    return "inbox" if (problem.kind, problem.subject) == ("store", "inbox") else problem.kind
