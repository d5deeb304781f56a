"""The watcher polls the supervisor's health, and turns its problems into incidents. It judges nothing."""

import time
from collections import defaultdict
from contextlib import suppress
from operator import attrgetter

from sched_jobs import Client, Refused, UnknownJob, Unreachable
from sched_protocol.durations import HOUR
from sched_protocol.limits import PROBLEMS
from sched_protocol.records import Problem

from . import wording
from .feed import Failure, Feed
from .incidents import Incident, Incidents, Key, Notice

SETTLE_SECONDS = 30.0
"""A notifier starts when its supervisor begins to lead, which gets this long to find problems again."""
RECHECK_SECONDS = 5.0
_CHECKS_A_POLL = 50
_OF_FAILURES = ("failing", "missed")
_OF_JOBS = (*_OF_FAILURES, "no_worker", "hung", "schedule", "starved")
_STORE = Key("store", "store")
_STALLED = Key("stalled", "")


class Watcher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.incidents = Incidents()
        self.feed = Feed(client)
        self.host = ""
        self._offset = time.time() - time.monotonic()
        self._began_at = self.now()
        self._listed: dict[Key, list[Problem]] = {}
        self._was_stalled = False

    def now(self) -> float:
        """It is never set back or forward, and yet the next notifier can read its times as the wall's."""
        return time.monotonic() + self._offset

    def poll(self, is_restored: bool = True) -> list[Notice]:
        """Return the notices that are due. Until the incidents are restored, most would be repeats."""
        with suppress(Refused):  # as while the store is away, which is a problem of its own
            try:
                self._look(is_restored)
            except Unreachable as error:
                if self._was_stalled:
                    notice = Notice(wording.title(_STALLED), str(error))
                    self.incidents.record(_STALLED, notice, self.now(), lasting=True)
                self._was_stalled = True
        return self.incidents.due(self.now())

    def _look(self, is_restored: bool) -> None:
        status = self._client.status()
        self.host = status.host
        self._was_stalled = False
        self.incidents.resolve(_STALLED, wording.over(_STALLED))
        self._note_problems([each for each in self._client.health() if is_restored or each.kind == "store"])
        is_store_away = self._listed.keys() == {_STORE}
        is_store_told = _STORE in self.incidents.by_key and self.incidents.by_key[_STORE].is_reported
        # A store that is away holds the feed's requests, which must not hold back the alert of it.
        if is_restored and (not is_store_away or (is_store_told and status.ready)):
            self._note_failures(status.started_at.timestamp())
        if is_restored and status.ready and not is_store_away:  # Otherwise the list is not whole.
            self._note_endings()

    def _note_problems(self, problems: list[Problem]) -> None:
        earlier, self._listed = self._listed, defaultdict(list)
        for problem in problems:
            self._listed[_key_of(problem)].append(problem)
        for key, listed in self._listed.items():
            if key.kind == "outage":
                self._note_outage(key, listed[0])
            elif key.kind not in _OF_FAILURES and key in earlier:  # One poll may only see a worker replaced.
                self.incidents.record(key, wording.of_problems(key, listed), self.now(), lasting=True)

    def _note_outage(self, key: Key, outage: Problem) -> None:
        """It is over when it is found, so it is told once, and has no recovery."""
        at = outage.since.timestamp() if outage.since else 0.0
        if not (incident := self.incidents.by_key.get(key)) or incident.failed_at != at:
            self.incidents.record(key, wording.of_problems(key, [outage]), self.now()).failed_at = at

    def _note_failures(self, started_at: float) -> None:
        for failure in self.feed.read(started_at):
            self._record(failure)
        # The feed lacks what is older than the first notifier or has left the history, and expired slots.
        for key, listed in self._listed.items():
            last = max(listed, key=lambda each: each.run or 0)
            incident = self.incidents.by_key.get(key)
            told = incident.newest_run if incident and incident.count else 0
            if key.kind in _OF_FAILURES and last.since and last.run and last.run > told:
                at = last.since.timestamp()
                failure = Failure(key.kind, key.subject, last.schedule, last.run, at, last.cause or "")
                self._record(failure, is_dated=last.count == 1)  # Only a streak's first has a known time.
        for key, incident in self.incidents.by_key.items():
            listed = self._listed.get(key, [])
            if listed:
                incident.recovery = None
            if key.kind in _OF_FAILURES:
                incident.streaks = wording.streaks(listed, incident.schedule)
                incident.in_streaks = sum(each.count or 0 for each in listed)

    def _record(self, failure: Failure, is_dated: bool = True) -> None:
        age = max(time.time() - failure.at, 0) if is_dated else 0
        key = Key(failure.kind, failure.job)
        incident = self.incidents.record(key, wording.of_failure(key, failure, age), self.now() - age)
        incident.failed_at = failure.at
        incident.note_schedule(failure.schedule)
        incident.newest_run = max(incident.newest_run, failure.run)

    def _note_endings(self) -> None:
        """A few are checked at a poll, in turn, so that many failing jobs are no burden."""
        now = self.now()
        unlisted = [
            incident
            for key, incident in self.incidents.by_key.items()
            if incident.count and not incident.recovery and key not in self._listed
        ]
        for incident in sorted(unlisted, key=attrgetter("checked_at"))[:_CHECKS_A_POLL]:
            key = incident.key
            if key.kind in _OF_JOBS and now - incident.checked_at < RECHECK_SECONDS:
                continue
            is_unsettled = incident.seen_at < self._began_at and now < self._began_at + SETTLE_SECONDS
            if key.kind == "outage":
                if now - incident.seen_at > HOUR:
                    del self.incidents.by_key[key]
            elif not (is_unsettled and key.kind not in _OF_FAILURES) and (ending := self._ending(incident)):
                incident.recovery = ending
                continue
            incident.checked_at = now

    def _ending(self, incident: Incident) -> Notice | None:
        """None if it may go on. The list has a limit, so a problem can be left off it and not be over."""
        key = incident.key
        if key.kind not in _OF_JOBS:
            problems = [each for listed in self._listed.values() for each in listed]
            # A crash loop is a warning, and those are the first to be left off.
            rivals = sum(key.kind == "crash_loop" or not each.is_warning for each in problems)
            return wording.over(key) if rivals < PROBLEMS else None
        try:
            why = self._client.why(key.subject)
        except UnknownJob:
            return wording.closed(key, f"{key.subject} is no longer in the code.")
        if why.job.name != key.subject:
            return wording.closed(key, f"{key.subject} is now called {why.job.name}.")
        if key in map(_key_of, why.problems):
            return None
        if key.kind not in _OF_FAILURES:
            is_paused = why.job.state == "paused" and key.kind in ("starved", "no_worker")
            return wording.closed(key, f"{key.subject} is paused.") if is_paused else wording.over(key)
        # A failure that seems yet to come was before the clock was set back.
        failed_at = incident.failed_at if incident.failed_at <= time.time() else 0
        if why.job.last_success_at and why.job.last_success_at.timestamp() >= failed_at:
            return wording.recovered(key)
        return wording.closed(key, "No run has succeeded, but the run, its schedule or its job was removed.")


def _key_of(problem: Problem) -> Key:
    if (problem.kind, problem.subject) == ("store", "inbox"):  # Clients of 0.1.0 cannot read a new kind.
        return Key("inbox", problem.subject)
    # A late schedule that begins to lose slots has not recovered.
    return Key("starved" if problem.kind == "late" else problem.kind, problem.subject)
