from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from sched_supervisor.core.model import Gate, Lane, UniqueKey
from sched_supervisor.core.stages import TRANSITIONS
from sched_supervisor.store.tables.runs import INLINE_BYTES
from tests.supervisor.store.samples import NOW, add, counts, finish, ids, run

MAIL = Lane("mail", "default", "", False, False)
AWKWARD = "'; DROP TABLE runs; -- \"{a,NULL}\\ ? $1 %s \n é 🙂"


def test_runs_come_back_as_they_were_added(store, reopen):
    runs = [
        run(),
        run(AWKWARD, "delayed", queue=AWKWARD, limit_key="NULL", priority=-(2**31) + 1, due_at=2.5e11),
        run(priority=7, timeout=1e-7, schedule="", scheduled_for=NOW / 3, call=bytes(range(256))),
        run(stage="waiting", alone=True, cancelling=True, attempts=3, call=b""),
    ]
    store.runs.add(runs, NOW)
    store.commit()
    assert ids(runs) == [1, 2, 3, 4]
    assert reopen(store).runs.get({4, 3, 2, 1, 99}) == runs


def test_an_id_is_never_used_again_after_its_run_is_deleted(store, reopen):
    store.runs.delete(add(store, 3))
    store.commit()
    assert ids(add(reopen(store), 2)) == [4, 5]


def test_long_arguments_are_stored_apart(store):
    calls = [b"a" * INLINE_BYTES, b"b" * (INLINE_BYTES + 1), b"c" * 3_000_000]
    store.runs.add([run(call=call) for call in calls], NOW)
    assert [found.call for found in store.lanes.ready(MAIL, 0, 9)] == [calls[0], None, None]
    assert [store.runs.call_of(run_id) for run_id in (1, 2, 3)] == calls
    assert store.history.status(3).packed_call == calls[2]


def test_a_run_that_is_queued_again_goes_back_to_its_place(store):
    first, *_ = add(store, 3)
    store.runs.move([first], "running", {"worker": "w"}, {})
    assert ids(store.lanes.ready(MAIL, 0, 9)) == [2, 3]
    store.runs.move([first], "ready", {}, {})
    assert ids(store.lanes.ready(MAIL, 0, 9)) == [1, 2, 3]
    add(store, priority=1)
    assert ids(store.lanes.ready(MAIL, 0, 2)) == [4, 1]
    assert ids(store.lanes.ready(MAIL, 2, 9)) == [2, 3]


@pytest.mark.parametrize("seed", range(5))
def test_a_lane_has_its_ready_rows_whatever_has_been_done_to_them(store, seed):
    random = Random(seed)
    lanes = [MAIL._replace(job=job, limit_key=key) for job in ("mail", "post") for key in ("", "key")]

    def check(lane):
        rows = [run for run in store.runs.get(range(500)) if run.stage == "ready" and run.lane == lane]
        rows.sort(key=lambda run: run.rank)
        for offset in 0, 1:
            for fetched in store.lanes.ready(lane, offset, 2):
                fetched.attempts += 1  # as a dispatch does
            assert store.lanes.ready(lane, offset, 2) == rows[offset : offset + 2]

    def change():
        lane = random.choice(lanes)
        if random.random() < 0.2:
            store.lanes.fronts.clear()
            store.lanes.read_ahead(store.lanes.heads())
        ready = store.lanes.ready(lane, 0, random.choice([1, 9]))
        match random.choice(["add", "add", "add", "finish", "delete", "amend", "rename", "roll back"]):
            case "add":
                fields = {"job": lane.job, "limit_key": lane.limit_key, "priority": random.randrange(2)}
                add(store, random.randint(1, 3), stage=random.choice(["ready", "ready", "delayed"]), **fields)
            case "finish":
                finish(store, ready, "cancelled")
            case "delete":
                store.runs.delete(ready)
            case "amend" if ready:
                store.runs.update([ready[0].id], timeout=random.random())
            case "rename":
                store.runs.rename(store.runs.of_job("mail", 3), "post")
            case "roll back":
                store.rollback()

    for _ in range(40):
        for _ in range(random.randint(1, 4)):
            change()
        for lane in lanes:
            check(lane)
        store.commit()
        for lane in random.sample(lanes, random.choice([2, 4])):
            store.runs.delete(store.lanes.ready(lane, 0, 99))


def test_running_runs_are_listed_in_the_order_of_dispatch(store):
    early, urgent, late = add(store) + add(store, priority=5) + add(store)
    store.runs.move([late], "running", {"worker": "a", "started_at": NOW}, {"attempts": [1]})
    store.runs.move([urgent, early], "running", {"worker": "b", "started_at": NOW + 1}, {"attempts": [2, 1]})
    store.runs.update([early.id], cancelling=True)
    assert store.runs.running() == [
        ("a", replace(late, attempts=1, started_at=NOW)),
        ("b", replace(urgent, attempts=2, started_at=NOW + 1)),
        ("b", replace(early, attempts=1, started_at=NOW + 1, cancelling=True)),
    ]


def test_each_run_of_a_large_batch_gets_its_own_values(store):
    runs = add(store, 777)
    results = [None if run.id % 3 else b"%d" % run.id for run in runs]
    errors = [None if run.id % 5 else f"{AWKWARD}{run.id}" for run in runs]
    times = [NOW + run.id for run in runs]
    store.runs.move(runs, "succeeded", {}, {"result": results, "error": errors, "finished_at": times})
    infos = store.history.describe(ids(runs))
    assert [(info.error, info.finished_at.timestamp()) for info in infos] == [
        *zip(errors, times, strict=True)
    ]
    assert [store.history.status(run_id).packed_result for run_id in (1, 3, 777)] == [None, b"3", b"777"]


def test_delayed_runs_fall_due_in_order(store):
    assert store.runs.next_due() is None
    for seconds in (3, 1, 2):
        add(store, stage="delayed", due_at=NOW + seconds)
    assert store.runs.next_due() == NOW + 1
    assert ids(store.runs.due(NOW + 2, 9)) == [2, 3]
    assert ids(store.runs.due(NOW + 9, 1)) == [2]


def test_a_shift_moves_delays_and_retries_but_not_times_of_day(store):
    add(store, stage="delayed", due_at=NOW + 9)
    add(store, stage="delayed", due_at=NOW + 9, scheduled_for=NOW, attempts=1)
    add(store, stage="delayed", due_at=NOW + 9, scheduled_for=NOW + 9)
    add(store, 2, stage="waiting", due_at=NOW + 9)
    assert store.runs.shift_delays(-4, below=5, exempt=[]) == 0
    assert [found.due_at - NOW for found in store.runs.get([1, 2, 3, 4, 5])] == [5, 5, 9, 5, 9]


def test_the_unfinished_runs_of_schedules_are_found_oldest_first(store):
    for schedule in ("b", "", "c", None):
        add(store, schedule=schedule)
    add(store, job="other", schedule="")
    finish(store, add(store, schedule=""))
    assert ids(store.runs.unfinished_of("mail", {"", "b"})) == [1, 2]


def test_a_rename_takes_runs_keys_and_rates_along(store):
    add(store, 2, job="old")
    finish(store, add(store, job="old"))
    add(store)
    assert ids(store.lanes.ready(MAIL, 0, 9)) == [4]
    store.unique_keys.hold("old", UniqueKey(1, NOW, "k"))
    store.rate_log.add([(Gate("job", "old", ""), NOW + 1)], NOW)
    store.runs.rename(store.runs.of_job("old", 9), "mail")
    store.unique_keys.rename("old", "mail")
    store.rate_log.rename("old", "mail")
    assert ids(store.lanes.ready(MAIL, 0, 9)) == [1, 2, 4]
    assert counts(store) == {("mail", "default", "ready"): 3, ("mail", "default", "succeeded"): 1}
    assert store.unique_keys.holder("mail", "k") == UniqueKey(1, NOW, "k")
    assert store.rate_log.starts(NOW) == [(Gate("job", "mail", ""), NOW + 1)]


@pytest.mark.parametrize("seed", range(3))
def test_lanes_and_counts_match_a_model_through_rollbacks_and_restarts(store, reopen, seed):
    random, model, committed = Random(seed), {}, {}
    for _ in range(150):
        some = store.runs.get(random.sample(sorted(model), min(len(model), random.randint(1, 9))))
        match random.choice(
            ["add", "add", "move", "move", "delete", "commit", "commit", "rollback", "reopen"]
        ):
            case "add":
                runs = [_random_run(random) for _ in range(random.randint(1, 9))]
                store.runs.add(runs, NOW)
                model |= {run.id: run for run in runs}
            case "move":
                store.runs.move(some, random.choice(["ready", *TRANSITIONS]), {}, {})
                model |= {run.id: run for run in some}
            case "delete":
                store.runs.delete(some[:2])
                model = {key: run for key, run in model.items() if run not in some[:2]}
            case "commit":
                store.commit()
                committed = dict(model)
            case "rollback":
                store.rollback()
                model = dict(committed)
            case "reopen" if random.random() < 0.5:
                store, model = reopen(store), dict(committed)

        lanes = {}
        for queued in sorted(model.values(), key=lambda run: run.rank):
            if queued.stage == "ready":
                lanes.setdefault(queued.lane, []).append(queued)
        assert dict(store.lanes.heads()) == {lane: runs[0].rank for lane, runs in lanes.items()}
        assert {lane: store.lanes.ready(lane, 0, 999) for lane in lanes} == lanes
        assert counts(store) == Counter((run.job, run.queue, run.stage) for run in model.values())


def _random_run(random):
    job, queue, key = random.choices(["a", "b"], [3, 1], k=3)
    return run(job, queue=queue, limit_key=key, alone=random.random() < 0.2, priority=random.randint(-1, 1))
