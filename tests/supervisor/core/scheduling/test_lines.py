"""Whatever befalls the runs of a schedule, their line moves on, one at a time unless overlap is allowed."""

from contextlib import closing, suppress
from random import Random

import pytest
from msgspec.structs import replace

from sched_jobs import InvalidRequest, every
from sched_protocol.jobs import JobSpec, RetryPolicy, SlotOptions
from sched_protocol.pool.messages import JobsDefined
from sched_protocol.requests import Backfill, Declared, PutSchedule, Selector, SetSchedulePaused
from sched_protocol.values import pack_call
from sched_supervisor.core.backfill import backfill
from tests.supervisor.core.rig import Rig

RULES = [every(10), every(10, jitter=8), every(7, jitter=1), every(10, after_finish=True)]
SCHEDULES = "ab"
NAMES = [f"job{number}" for number in range(4)]


class Story:
    """Several random things happen in each turn."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, Random(seed)
        self.spec = JobSpec(NAMES[0], retry=RetryPolicy(2, backoff=4), **self._policies())
        self.may_overlap = set()
        self._note_overlap()
        rig.boot(self.spec, workers=0)
        rig.add_worker("w", jobs=NAMES, threads=1000)
        for name in SCHEDULES:
            self.store(name)

    def turn(self):
        if self.random.random() < 0.05:
            self.kill()
        steps = [self.end] * 6 + [self.change] * 3 + [self.backfill, self.deploy, self.edit, self.pause]
        for step in self.random.choices(steps, k=self.random.randrange(4)):
            step()
        self.rig.turn(self.random.choice([0, 0, 1, 3, 10, 10, 45]))
        self.check()

    def kill(self):
        self.rig.boot(self.spec, workers=0)
        self.rig.core.worker_events.lose_pool("pool", "killed")
        self.rig.add_worker("w", jobs=NAMES, threads=1000)

    def end(self):
        if running := [run.id for run in self.rig.core.workers.running()]:
            ending = self.random.choice(["succeeded"] * 5 + ["raised"] * 3 + ["crashed", "unfit"])
            self.rig.end(self.random.choice(running), ending=ending, took=0)

    def change(self):
        ids, _ = self.rig.store.search.scan(Selector(), None, 12)
        chosen = self.random.sample(ids, min(len(ids), self.random.choice([1, 1, 6])))
        self.rig.change(self.random.choice(["cancel", "cancel", "retry", "delete"]), *chosen)

    def backfill(self):
        now = self.rig.clock.wall
        with suppress(InvalidRequest):
            backfill(self.rig.core, Backfill(self.spec.name, now - 60, now, self.random.choice(SCHEDULES)))

    def deploy(self):
        self.spec = replace(self.spec, **self._policies())
        if self.spec.name != NAMES[-1] and self.random.random() < 0.3:
            names = NAMES[: NAMES.index(self.spec.name) + 2]
            self.spec = replace(self.spec, name=names.pop(), aliases=tuple(names))
        self.rig.core.definitions.define(JobsDefined("code", [self.spec]), starting=False)
        self._note_overlap()

    def edit(self):
        name = self.random.choice(SCHEDULES)
        if self.random.random() < 0.3:
            self.rig.core.schedule_runner.remove(self.spec.name, name)
        else:
            self.store(name)

    def store(self, name):
        call = pack_call((self.random.randrange(2),), {})
        options = SlotOptions(expires=self.random.choice([None, 5]))
        rule = self.random.choice(RULES)
        self.rig.core.job_admin.put_schedule(
            PutSchedule(self.spec.name, name, rule, call, Declared(), options)
        )

    def pause(self):
        name, paused = self.random.choice(SCHEDULES), self.random.random() < 0.3
        request = SetSchedulePaused(job=self.spec.name, schedule=name, paused=paused)
        with suppress(InvalidRequest):
            self.rig.core.job_admin.set_schedule_paused(request)

    def check(self):
        runs = self.rig.store.runs.open_slots(self.spec.name)
        for name in SCHEDULES:
            line = [run for run in runs if run.schedule == name]
            under_way = [run for run in line if run.stage != "waiting"]
            assert under_way or not line, "the line is stuck"
            if len(under_way) <= 1:
                self.may_overlap.discard(name)
            self._note_overlap()
            assert len(under_way) <= 1 or name in self.may_overlap, "runs overlap"
            for schedule in self.rig.store.schedules.get(self.spec.name, [name]):
                assert line or schedule.next_at, "the schedule has stopped"

    def _policies(self):
        overlap = self.random.choice(["skip", "skip", "queue", "queue", "allow"])
        return {"overlap": overlap, "missed": self.random.choice(["latest", "skip", "all"])}

    def _note_overlap(self):
        if self.spec.overlap == "allow":
            self.may_overlap |= set(SCHEDULES)


@pytest.fixture
def core_rig():
    rig = Rig()
    with closing(rig.store):
        yield rig


@pytest.mark.parametrize("seed", range(30))
def test_a_line_moves_on(core_rig, seed):
    story = Story(core_rig, seed)
    for _ in range(60):
        story.turn()


def slots_in_line(rig, rule, **options):
    """Boots the job, and lets three slots pass unseen."""
    rig.boot(JobSpec("job", rule, missed="all", **options), threads=3)
    return rig.turn(35)["w1"]


@pytest.mark.parametrize("rule", [every(10), every(10, after_finish=True)], ids=str)
def test_a_run_that_ends_in_the_turn_of_a_rename_is_followed(core_rig, rule):
    core_rig.end(*slots_in_line(core_rig, rule))
    renamed = JobSpec("new", rule, aliases=("job",))
    core_rig.core.definitions.define(JobsDefined("code", [renamed]), starting=False)
    core_rig.add_worker("w2", jobs=["new"])
    core_rig.turn()
    core_rig.turn(10)

    assert core_rig.states(1, 2) == ["succeeded", "running"]


def test_a_retried_run_is_not_taken_for_one_that_jitter_put_in_line(core_rig):
    slots_in_line(core_rig, every(10), overlap="queue")
    core_rig.change("cancel", 3)
    core_rig.change("retry", 3)
    core_rig.turn()
    core_rig.end(1)
    core_rig.turn()

    assert sorted(core_rig.states(2, 3)) == ["queued", "running"]


def test_a_run_that_is_under_way_far_back_in_the_line_holds_the_others(core_rig):
    core_rig.boot(JobSpec("job", every(10), missed="all"), threads=3)
    core_rig.turn(65)
    core_rig.core.definitions.define(JobsDefined("code", [JobSpec("job", every(10), overlap="allow")]), False)
    assert core_rig.turn(5) == {"w1": [7]}
    core_rig.core.definitions.define(JobsDefined("code", [JobSpec("job", every(10))]), False)
    core_rig.end(1)
    assert core_rig.turn() == {}
    core_rig.end(7)
    assert core_rig.turn() == {"w1": [2]}
