from sched_protocol.jobs import JobSpec, Rate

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
