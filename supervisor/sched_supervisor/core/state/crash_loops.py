"""A job whose runs keep killing their workers is held back as a whole, so that other jobs have workers."""

from collections import defaultdict

from sched_protocol.jobs import Rate
from sched_supervisor.core.model import RunRecord

CRASHED_RUNS = 3
"""It takes this many different runs in a row, as `max_crashes` deals with a single one."""
_BOOTS_BETWEEN_STARTS = 3
_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0


class CrashLoops:
    def __init__(self) -> None:
        self.boot_seconds = 0.0
        """How long the latest worker took to boot, which is what a crash costs."""
        self.held: set[str] = set()
        self._crashed: defaultdict[str, dict[int, float]] = defaultdict(dict)
        """For each job, the runs that have crashed in a row, and when."""

    @property
    def rate(self) -> Rate:
        """At this rate, the boots that a held job causes take only part of one worker's time."""
        pause = _BOOTS_BETWEEN_STARTS * self.boot_seconds
        return Rate(1, min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def note_crash(self, run: RunRecord, now: float) -> None:
        """Runs that were executing together count as one, since a single cause may have killed them all."""
        crashed = self._crashed[run.job]
        if run.job not in self.held and not any(run.started_at < at <= now for at in crashed.values()):
            crashed[run.id] = now
            if len(crashed) >= CRASHED_RUNS:
                self.held.add(run.job)

    def clear(self, job: str) -> bool:
        """A worker has outlived one of its runs, or has new code for it. Returns whether it was held."""
        self._crashed.pop(job, None)
        was_held = job in self.held
        self.held.discard(job)
        return was_held
