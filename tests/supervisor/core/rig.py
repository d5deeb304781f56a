"""The core on a real store in memory, with the clock and the workers in a test's hands."""

from random import Random

from sched_protocol.pool import messages
from sched_protocol.requests import ChangeRuns, Declared, Enqueue, Options, Selector
from sched_supervisor.core.clock import Clock, Now
from sched_supervisor.core.core import Core, Settings
from sched_supervisor.core.queries import run_views
from sched_supervisor.store import open_store

START = 1_800_000_000.0


class Rig:
    """What a test does takes place in one turn, until it calls `turn`."""

    def __init__(self, url=":memory:"):
        self.store = open_store(url, "")
        self.clock = Clock(Now(START, 0.0))

    def boot(self, *specs, workers=1, threads=1, **settings):
        self._specs, self._settings = list(specs), Settings(**settings)
        self.restart()
        for number in range(workers):
            self.add_worker(f"w{number + 1}", threads=threads)

    def restart(self):
        """The workers are forgotten, but for the runs that they held."""
        self.store.commit()
        self.core = Core(self.store, self._settings, self.clock, Random(0))
        self.core.definitions.define(messages.JobsDefined("code", self._specs), starting=True)

    def add_worker(self, name, jobs=None, queues=None, threads=1):
        worker = self.worker(name)
        self.core.worker_events.observe(
            worker, messages.WorkerStarted(worker.id, 1, "host", START, queues, [], threads, 3)
        )
        jobs = frozenset(jobs or (spec.name for spec in self._specs))
        self.core.worker_events.observe(worker, messages.WorkerReady(worker.id, jobs))

    def worker(self, name):
        return self.core.workers.get_or_add(f"{name}@pool")

    def enqueue(self, job, count=1, call=b"", age=0.0, **options):
        """Returns the first run's id."""
        return self.core.admission.enqueue(Enqueue(job, [call] * count, Declared(), Options(**options)), age)

    def change(self, action, *runs):
        return self.core.run_admin.apply(ChangeRuns(action, Selector(ids=runs))).count

    def turn(self, after=0.0):
        """Returns the runs that each worker is given."""
        self.clock.move_to(Now(self.clock.wall + after, self.clock.monotonic + after))
        self.core.advance(START)
        while self.core.has_more:
            self.core.advance(START)
        commands = self.core.dispatcher.dispatch()
        self.store.commit()
        return {
            command.worker.partition("@")[0]: [task.run for task in command.tasks] for command in commands
        }

    def end(self, *runs, ending="succeeded", took=1.0):
        now = self.clock.wall
        for run in runs:
            worker = self.core.workers.holder(run)
            error = None if ending == "succeeded" else ending
            outcome = messages.Outcome(run, worker.runs[run].attempts, ending, now - took, now, error=error)
            self.core.worker_events.observe(worker, messages.AttemptsEnded(worker.id, [outcome]))

    def give_back(self, *runs):
        worker = self.core.workers.holder(runs[0])
        self.core.worker_events.observe(
            worker, messages.AttemptsReturned(worker.id, [(run, worker.runs[run].attempts) for run in runs])
        )

    def work_off(self, ending="succeeded", took=1.0):
        """End every run that can start now. Returns them in their order."""
        done = []
        while runs := [run for given in self.turn().values() for run in given]:
            self.end(*runs, ending=ending, took=took)
            done += runs
        return done

    def status(self, run):
        status = self.store.history.status(run)
        return status and run_views.with_steps(self.core, status)

    def states(self, *runs):
        return [status.state if (status := self.status(run)) else None for run in runs]

    def wait(self):
        return self.core.wait(awake=True)
