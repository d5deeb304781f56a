from collections import Counter

import pytest

from sched_protocol.jobs import JobSpec, Rate, SharedLimit
from sched_protocol.pool.messages import JobsDefined, WorkerGone
from sched_protocol.requests import SetPaused
from sched_supervisor.core.queries.explanation import explain
from tests.supervisor.core.dispatch.load import Load, shares

FREE = JobSpec("free")
SINGLE = JobSpec("single", concurrency=1)
RATED = JobSpec("rated", rate=Rate(2, 10.0))


def test_concurrency_holds_for_each_key_and_hides_no_other_work(rig):
    rig.boot(SINGLE, FREE, workers=4)
    rig.enqueue("single", 2, limit_key="x")
    other_key, free = rig.enqueue("single", limit_key="y"), rig.enqueue("free")

    assert rig.turn() == {"w1": [1], "w2": [other_key], "w3": [free]}
    rig.end(1)
    assert rig.turn() == {"w1": [2]}


def test_concurrency_counts_the_runs_from_before_a_restart(rig):
    rig.boot(SINGLE)
    rig.enqueue("single", 2)
    rig.turn()

    rig.restart()
    rig.add_worker("w2")

    assert rig.turn() == {}
    rig.core.worker_events.lose_pool("pool", "its pool was killed")
    rig.add_worker("w3")
    assert rig.turn() == {"w3": [1]}


def test_a_rate_is_a_sliding_window(rig):
    rig.boot(RATED)
    rig.enqueue("rated")
    assert rig.work_off() == [1]
    rig.turn(after=6)
    rig.enqueue("rated", 3)
    assert rig.work_off() == [2]

    assert rig.wait() == 4
    assert rig.turn(after=4) == {"w1": [3]}
    rig.end(3)
    assert rig.turn(after=5) == {}
    assert rig.turn(after=1) == {"w1": [4]}


def test_a_restart_does_not_reset_a_rate(rig):
    rig.boot(RATED)
    rig.enqueue("rated", 3)
    rig.work_off()

    rig.restart()
    rig.add_worker("w1")

    assert rig.turn(after=9) == {}
    assert rig.turn(after=1) == {"w1": [3]}


def test_a_returned_run_gives_back_its_own_place_in_the_window(rig):
    rig.boot(RATED, workers=2)
    returned = rig.enqueue("rated")
    rig.turn()
    later = rig.enqueue("rated")
    rig.turn(after=5)
    rig.end(later)
    rig.enqueue("rated")

    rig.give_back(returned)

    assert rig.work_off() == [returned]
    assert rig.wait() == 10


def sharing(limit, *names, **options):
    return [JobSpec(name, limits=(limit,), **options) for name in names]


def test_a_shared_concurrency_counts_all_its_jobs_for_each_key_and_across_a_restart(rig):
    rig.boot(*sharing(SharedLimit("api", concurrency=2), "a", "b"), FREE, workers=6)
    for job in "abab":
        rig.enqueue(job)
    other_key, free = rig.enqueue("b", limit_key="y"), rig.enqueue("free")
    assert sorted(run for [run] in rig.turn().values()) == [1, 2, other_key, free]

    rig.restart()
    rig.add_worker("new")

    assert rig.turn() == {}
    assert "The limit api, which it shares, is at its concurrency limit of 2." in explain(rig.core, "b").holds
    rig.end(2)
    assert rig.turn() == {"new": [3]}


def test_a_shared_rate_outlasts_a_restart_and_is_apart_from_a_job_of_its_name(either_rig):
    rig = either_rig
    rig.boot(*sharing(SharedLimit("rated", rate=Rate(2, 10.0)), "a", "b"), RATED)
    for job in "aba":
        rig.enqueue(job)
    assert rig.work_off() == [1, 2]

    rig.restart()
    rig.add_worker("w1")
    own = rig.enqueue("rated")

    assert rig.work_off() == [own]
    assert explain(rig.core, "a").holds == [
        "The limit rated, which it shares, is at its rate limit of 2 in 10s."
    ]
    assert rig.turn(after=10) == {"w1": [3]}


def test_a_job_obeys_its_own_limit_beside_a_shared_one(rig):
    limit = SharedLimit("api", concurrency=3)
    rig.boot(*sharing(limit, "a", concurrency=1), *sharing(limit, "b"), workers=5)
    rig.enqueue("a", 3)
    rig.enqueue("b", 3)

    assert sorted(run for [run] in rig.turn().values()) == [1, 4, 5]


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate": Rate(1, 1.0)}])
@pytest.mark.parametrize("quiet", ["sync", "async"])
def test_jobs_take_turns_at_a_shared_limit(rig, limit, quiet):
    limit = SharedLimit("api", **limit)
    rig.boot(*sharing(limit, "noisy"), *sharing(limit, "quiet", sharing=quiet), workers=2)
    load = Load(rig, noisy=0.5, quiet=0.5)
    rig.enqueue("noisy", 100)
    load.work(3.2)
    rig.enqueue("quiet", 100)

    assert shares(load.work(20), "job") == pytest.approx({"noisy": 0.5, "quiet": 0.5}, abs=0.06)


def test_a_lane_with_no_worker_or_with_a_pause_keeps_no_other_from_a_limit(rig):
    rig.boot(*sharing(SharedLimit("api", concurrency=1), "a", "b", "c"), workers=0)
    rig.add_worker("general", queues=["default"])
    rig.add_worker("mailer", queues=["default", "mail"])
    running = rig.enqueue("a")
    rig.turn()
    rig.enqueue("a", queue="mail")
    rig.enqueue("b")
    free = rig.enqueue("c")
    assert rig.turn() == {}

    rig.core.worker_events.observe(rig.worker("mailer"), WorkerGone("mailer@pool"))
    rig.core.job_admin.set_paused(SetPaused(True, "b"))
    rig.end(running)

    assert rig.work_off() == [free]


def test_a_deploy_that_adds_a_limit_counts_the_runs_that_are_running(rig):
    rig.boot(JobSpec("a"), JobSpec("b"), workers=2)
    rig.enqueue("a")
    rig.turn()
    rig.core.definitions.define(JobsDefined("code", sharing(SharedLimit("api", 1), "a", "b")), starting=False)
    rig.enqueue("b")

    assert rig.turn() == {}
    rig.end(1)
    assert rig.work_off() == [2]


def test_a_renamed_job_keeps_the_starts_that_count_against_its_rate(rig):
    rig.boot(RATED)
    rig.enqueue("rated", 3)
    rig.work_off()
    rig.core.definitions.define(
        JobsDefined("code", [JobSpec("new", rate=RATED.rate, aliases=("rated",))]), False
    )
    rig.add_worker("w2", jobs=["new"])

    assert rig.turn(after=9) == {}
    assert rig.turn(after=1) == {"w2": [3]}


LIMITS = pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate": Rate(1, 1.0)}], ids=["one", "1/s"])


def two_pools(rig, limit, busy):
    """Job `far` has a pool of its own, which `free` may keep busy. Job `near` has an idle one."""
    rig.boot(*sharing(SharedLimit("api", **limit), "near", "far"), FREE, workers=0, batch_runs=1)
    for queue in "default", "far":
        rig.add_worker(queue, queues=[queue])
    rig.enqueue("near", 1000)
    rig.enqueue("free", 1000 * busy or 1, queue="far")
    load = Load(rig, near=0.7, far=0.7, free=1.37)
    load.work(3)
    return load


@LIMITS
@pytest.mark.parametrize("busy", [False, True], ids=["idle", "busy"])
def test_one_pool_cannot_keep_a_limit_from_another(rig, limit, busy):
    load = two_pools(rig, limit, busy)
    rig.enqueue("far", 100, queue="far")

    starts = Counter(start.job for start in load.work(40))

    assert min(starts["near"], starts["far"]) >= 7


@LIMITS
def test_a_job_with_two_limits_gets_its_turn_though_each_is_always_in_demand(rig, limit):
    x, y = SharedLimit("x", **limit), SharedLimit("y", **limit)
    both = JobSpec("xy", limits=(x, y)), JobSpec("yx", limits=(y, x))
    rig.boot(*sharing(x, "x"), *sharing(y, "y"), *both, workers=3, batch_runs=1)
    load = Load(rig, x=0.7, y=0.93, xy=0.5, yx=0.5)
    for job in "x", "y", "xy", "yx":
        rig.enqueue(job, 100)
        load.work(1.3)

    starts = Counter(start.job for start in load.work(40))

    assert min(starts[job] for job in ("x", "y", "xy", "yx")) >= 5


@pytest.fixture
def claimed(rig):
    """The limit has room, which is kept for `far`. Its only worker is busy, and it has waited for 10 s."""
    specs = sharing(SharedLimit("api", concurrency=1), "near", "far")
    rig.boot(*specs, FREE, workers=0, batch_runs=1)
    for queue in "default", "far":
        rig.add_worker(queue, queues=[queue])
    rig.enqueue("near", 5)
    rig.turn()
    rig.enqueue("far", queue="far")
    rig.turn()
    rig.end(1)
    rig.enqueue("free", queue="far", priority=-1)
    assert rig.turn(after=10) == {"default": [2], "far": [7]}
    rig.end(2)
    assert rig.turn() == {}
    return rig


def test_a_limit_keeps_a_place_for_a_busy_pool_and_why_says_so(claimed):
    assert explain(claimed.core, "near").holds == [
        "The limit api, which it shares, keeps its last place for a run of far in queue far,"
        " which has waited longest."
    ]
    claimed.end(7)
    assert claimed.turn() == {"far": [6]}


def test_a_place_is_not_kept_for_ever_for_a_pool_that_does_not_come(claimed):
    assert claimed.wait() == 20
    assert claimed.turn(after=20) == {"default": [3]}


def test_a_higher_priority_takes_a_place_that_is_kept(claimed):
    urgent = claimed.enqueue("near", priority=1)

    assert claimed.turn() == {"default": [urgent]}


def test_no_place_is_kept_for_a_job_that_is_paused(claimed):
    claimed.core.job_admin.set_paused(SetPaused(True, "far"))

    assert claimed.turn() == {"default": [3]}


def test_a_place_is_given_up_when_its_pool_finds_the_run_cancelled(claimed):
    claimed.change("cancel", 6)
    claimed.end(7)

    assert (claimed.turn(), claimed.wait()) == ({}, 0)
    assert claimed.turn() == {"default": [3]}


def test_a_job_that_waits_for_a_slow_rate_keeps_no_place_at_its_other_limit(rig):
    api, daily = SharedLimit("api", concurrency=1), SharedLimit("daily", rate=Rate(1, 86400.0))
    rig.boot(*sharing(api, "a"), JobSpec("both", limits=(api, daily)), workers=2, batch_runs=1)
    rig.enqueue("both", 5)
    rig.enqueue("a", 100)
    load = Load(rig, a=1.0, both=1.0)
    load.work(1.5)
    rig.core.lanes.regroup()

    assert len(load.work(20)) == 20


def test_why_names_the_keys_that_hold_this_job_and_not_those_of_another(rig):
    rig.boot(*sharing(SharedLimit("api", rate=Rate(1, 60.0)), "a", "b", "idle"))
    for key in range(20):
        rig.enqueue("a", 2, limit_key=str(key))
    rig.work_off()
    rig.enqueue("b", 2, limit_key="acme")
    rig.work_off()

    assert explain(rig.core, "b").holds == [
        "The limit api, which it shares, is at its rate limit of 1 in 1m for key acme."
    ]
    assert explain(rig.core, "idle").holds == []


@pytest.mark.parametrize("others", [0, 10])
def test_a_quiet_job_waits_at_a_limit_only_for_the_noisy_run_that_has_it(rig, others):
    backlogs = [f"other{number}" for number in range(others)]
    limited = sharing(SharedLimit("api", concurrency=1), "noisy", "quiet")
    rig.boot(*limited, *map(JobSpec, backlogs), workers=2, batch_runs=1)
    for job in "noisy", *backlogs:
        rig.enqueue(job, 200)
    load = Load(rig, noisy=10.0, quiet=0.2, **dict.fromkeys(backlogs, 0.2))
    load.work(5)
    quiet = rig.enqueue("quiet")

    assert quiet in [start.run for start in load.work(6)]
