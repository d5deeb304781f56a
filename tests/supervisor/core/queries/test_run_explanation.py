"""A queued run is told its own cause, and not that of its job's other runs."""

from sched_jobs import every
from sched_protocol.jobs import JobSpec, RetryPolicy
from sched_protocol.requests import ExplainRun


def why(rig, run):
    return " ".join(rig.client.request(ExplainRun(getattr(run, "id", run))))


def test_a_run_is_not_told_of_other_queues_pauses_or_other_keys_limits(rig):
    rig.slow = {"sync"}
    rig.boot(JobSpec("sync", concurrency=1))
    rig.client.pause(queue="bulk")
    paused = rig.client.using(queue="bulk").enqueue("sync")
    running, limited = rig.client.using(limit_key="a").enqueue_many("sync", [(), ()])
    later = rig.client.using(limit_key="b", delay="1h", expires="2h").enqueue("sync")
    follower = rig.client.using(after=[running]).enqueue("sync")
    rig.work()
    assert why(rig, paused) == "Queue bulk is paused: `sched resume --queue bulk` lets it go on."
    assert why(rig, limited) == "It is at its concurrency limit of 1 for key a."
    assert why(rig, later) == (
        "It was enqueued for later, and is due in 1h."
        f" Run {later.id} is cancelled unless it starts within 2h."
    )
    assert why(rig, follower) == f"It waits for run {running.id} to finish."
    assert why(rig, running) == ""


def test_a_debounced_run_a_retry_and_a_slot_in_line_say_so(rig):
    rig.slow, rig.failing = {"tick"}, {"flaky"}
    flaky = JobSpec("flaky", retry=RetryPolicy(attempts=2, backoff=600))
    rig.boot(JobSpec("index"), flaky, JobSpec("tick", every("1s"), overlap="queue"))
    debounced = rig.client.using(unique="p", debounce="5s").enqueue("index")
    retried = rig.client.enqueue("flaky")
    rig.advance("2s")
    assert "is debounced: it is due in 3s if no more enqueues come, and in 48s at the latest" in why(
        rig, debounced
    )
    assert why(rig, retried).startswith("It waits for its next attempt, and is due in ")
    assert why(rig, 4) == 'It waits for run 3 of its schedule to finish (overlap="queue").'


def test_an_attempt_waits_from_its_retry_and_not_from_its_failure(rig):
    rig.failing = {"flaky"}
    rig.boot(JobSpec("flaky"))
    run = rig.client.enqueue("flaky")
    rig.advance("20s")
    rig.client.retry(run)
    rig.work()
    assert [attempt.due_at.timestamp() - rig.origin for attempt in run.status().history] == [0, 20]


def test_a_long_wait_is_given_in_two_units(rig):
    rig.boot(JobSpec("mail"))
    run = rig.client.using(delay="3d").enqueue("mail")
    rig.advance("134s")
    assert why(rig, run) == "It was enqueued for later, and is due in 2d23h."
