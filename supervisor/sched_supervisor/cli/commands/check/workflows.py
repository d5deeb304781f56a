"""Before a deploy, the unfinished workflows of a live supervisor are replayed on the new code."""

from collections import Counter
from contextlib import closing
from functools import cache

from msgspec import Struct

from sched_jobs import Client
from sched_protocol.requests import LoggedRun, ReadWorkflowLogs
from sched_protocol.text import plural
from sched_supervisor.cli.output.progress import progress_display
from sched_supervisor.cli.output.wording import first_few
from sched_worker.discovery import Program

from .replayer import DIED, Replayer
from .verdicts import Level, Verdict

_MOST_DEATHS = 3
"""Each hang takes long, so a workflow's other runs are skipped after so many."""


class Finding(Struct):
    """These runs of one workflow have a cause in common. Its words are those for the first of them."""

    job: str
    level: Level
    cause: str
    runs: list[int]

    def __str__(self) -> str:
        example = f"as in run {self.runs[0]}, " if len(self.runs) > 1 and self.level != "skipped" else ""
        runs = f"{plural(len(self.runs), 'run')} of {self.job} ({first_few(self.runs)})"
        return f"{runs}: {example}{self.cause}"


class WorkflowCheck:
    def __init__(self, program: Program, replayer: Replayer, queues: set[str] | None) -> None:
        """With `queues`, the code is for those alone."""
        self._find = cache(program.find)
        self._replayer = replayer
        self._queues = queues
        self._findings: dict[tuple[str, Level, str], Finding] = {}
        self._levels = Counter[Level]()
        self._deaths = Counter[str]()

    @property
    def findings(self) -> list[Finding]:
        """Those with the most runs come first."""
        return sorted(self._findings.values(), key=lambda finding: -len(finding.runs))

    def run(self, client: Client) -> None:
        """If the supervisor is lost, it raises, and keeps what it has found."""
        with closing(self._replayer), progress_display() as report:
            page = client.request(ReadWorkflowLogs())
            while True:
                runs = self._begin(page.runs)
                try:  # The next page travels while this one is replayed.
                    following = page.cursor and client.request(ReadWorkflowLogs(page.cursor))
                finally:
                    self._collect(runs)
                if not following:
                    return
                page = following
                report(f"Checked {plural(self._levels.total(), 'workflow')} so far")

    def summary(self) -> str | None:
        levels = self._levels
        if not levels:
            return None
        total = levels.total()
        text = f"Checked {total - levels['skipped']:,} of {plural(total, 'unfinished workflow')}"
        partly = f", {levels['partly']:,} of them only up to a value that is not known yet"
        return f"{text}{partly if levels['partly'] else ''}."

    def _begin(self, runs: list[LoggedRun]) -> list[LoggedRun]:
        """Returns those that need a replay."""
        begun = []
        for logged in runs:
            if verdict := self._without_replay(logged):
                self._add(logged, verdict)
            else:
                begun.append(logged)
        if begun:
            self._replayer.begin(begun)
        return begun

    def _collect(self, runs: list[LoggedRun]) -> None:
        waiting = iter(runs)
        while logged := next(waiting, None):
            self._add(logged, verdict := self._replayer.next_verdict())
            if verdict.kind == DIED:
                self._deaths[logged.job] += 1
                waiting = iter(self._begin([*waiting]))

    def _without_replay(self, logged: LoggedRun) -> Verdict | None:
        job = self._find(logged.job)
        if job is None and self._queues is not None and logged.queue not in self._queues:
            return Verdict("skipped", "this code lacks it, and is for other queues")
        if job is None:
            return Verdict("breaks", "this code lacks the workflow. A renamed one needs `aliases`")
        if not job.spec.is_workflow:
            return Verdict("breaks", "it began as a @workflow, and is now a @job")
        if self._deaths[logged.job] >= _MOST_DEATHS:
            return Verdict("skipped", f"{_MOST_DEATHS} of its replays have hung or exited")
        return None

    def _add(self, logged: LoggedRun, verdict: Verdict) -> None:
        self._levels[verdict.level] += 1
        if verdict.cause:
            name = job.name if (job := self._find(logged.job)) else logged.job
            key = name, verdict.level, verdict.cause if verdict.kind in ("", DIED) else verdict.kind
            finding = self._findings.setdefault(key, Finding(name, verdict.level, verdict.cause, []))
            finding.runs.append(logged.run)
