"""A job whose runs keep killing their workers is held back as a whole, so that other jobs have workers."""

from collections import defaultdict

from sched_protocol.jobs import Rate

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
        self._crashed: defaultdict[str, set[int]] = defaultdict(set)

    @property
    def rate(self) -> Rate:
        """At this rate, the boots that a held job causes take only part of one worker's time."""
        pause = _BOOTS_BETWEEN_STARTS * self.boot_seconds
        return Rate(1, min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def note_crash(self, job: str, run: int) -> None:
        if job not in self.held:
            self._crashed[job].add(run)
            if len(self._crashed[job]) >= CRASHED_RUNS:
                self.held.add(job)

    def clear(self, job: str) -> bool:
        """A worker has outlived one of its runs, or has new code for it. Returns whether it was held."""
        self._crashed.pop(job, None)
        was_held = job in self.held
        self.held.discard(job)
        return was_held
