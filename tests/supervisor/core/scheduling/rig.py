"""A supervisor on a real store, whose clocks, code and restarts are in a test's hands."""

from datetime import UTC, datetime
from random import Random

from sched_jobs import Client
from sched_protocol.durations import seconds
from sched_protocol.pool.messages import JobsDefined, Outcome
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Settings
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.inprocess.transport import DirectTransport, post
from sched_supervisor.store import open_store


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


NOON = utc("2025-06-02 12:00")


class Rig:
    """Runs succeed at once, but those of `slow` jobs go on until `finish`. Times count from the boot."""

    def __init__(self, url=":memory:"):
        self.store = open_store(url, "")
        self.places = 1000
        self.error_of = lambda task: "OSError" if task.job in self.failing else None
        self.close, self.store.close = self.store.close, lambda: None
        self.slow, self.failing = set(), set()
        self.started, self.running = [], []
        self.client = Client(DirectTransport(lambda request: post(self.engine, request)))

    @property
    def now(self):
        return self.engine.now.wall

    def boot(self, *specs, at=NOON):
        self.origin = at
        self._start(specs, at)

    def restart(self, *specs, after=0):
        """As after a kill, with new code if any is given."""
        self._start(
            specs or self.specs, self.now + (after if isinstance(after, int) else seconds(after, "after"))
        )

    def reload(self, *specs):
        self.specs = specs
        self.engine.pool.offer(spec.name for spec in specs)
        self.engine.send(JobsDefined("code", list(specs)))
        self.work()

    def advance(self, duration):
        end = round(self.now + seconds(duration, "duration"), 6)
        self.work()
        while self.now < end:
            self.engine.move_to(min(self.engine.next_event(), end))
            self.work()

    def step(self, seconds):
        """Move the wall clock alone, as a suspend does, or someone who sets the time."""
        self.engine.now = Now(self.now + seconds, self.engine.now.monotonic)
        self.work()

    def finish(self):
        for task in self.running:
            self._end(task)
        self.running = []
        self.work()

    def work(self):
        while (tasks := self.engine.take()) or self.engine.next_event() <= self.now:
            self.started += tasks
            for task in tasks:
                self.running.append(task) if task.job in self.slow else self._end(task)

    def slots(self):
        """Those for which an attempt has started."""
        return [round(task.scheduled_for - self.origin, 6) for task in self.started]

    def skipped(self):
        """First slot, last slot, how many, and why."""
        return [
            (self._offset(run.scheduled_for), self._offset(run.last_slot), run.slots, run.error)
            for run in reversed(self.client.runs(state="skipped"))
        ]

    def _offset(self, moment):
        return round(moment.timestamp() - self.origin, 6)

    def _start(self, specs, at):
        self.running = []
        self.engine = InProcessEngine(self.store, Settings(keep_runs=10**9), at, Random(0))
        self.engine.pool.add_worker("worker", places=self.places)
        self.reload(*specs)

    def _end(self, task):
        error = self.error_of(task)
        ending = "raised" if error else "succeeded"
        self.engine.pool.end(Outcome(task.run, task.attempt, ending, self.now, self.now, error=error))
