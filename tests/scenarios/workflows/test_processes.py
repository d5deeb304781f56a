"""Workflows on real workers and both stores, through kills, reloads and outages."""

import pytest

from sched_jobs import RunFailed
from tests.harness import TIMEOUT, wait_until

JOBS = """
    import logging, os, signal, time
    from sched_jobs import Cancelled, RunFailed, context, job, workflow

    def note(line):
        with open("effects", "a") as file:
            print(line, file=file)

    @job
    def charge(order):
        note(f"charge {order}")
        return f"payment-{order}"

    @job
    async def ship(box):
        note(f"ship {box}")
        return f"parcel-{box}"

    @job
    def refund(payment):
        note(f"refund {payment}")

    @workflow
    def fulfil(order):
        print("begun")
        payment = charge(order)
        logging.getLogger("shop").warning("charged")
        try:
            boxes = context().receive("packed", timeout="3d")
            parts = ship.enqueue_many([(box,) for box in boxes])
            return [part.result() for part in parts]
        except (Cancelled, TimeoutError, RunFailed):
            refund(payment)
            raise
        finally:
            print("over")

    @job(timeout="100ms", stop_grace=0)
    def hang():
        time.sleep(600)

    @workflow
    def careful():
        try:
            hang()
        except RunFailed as failure:
            return failure.status.history[-1].ending

    @workflow
    def dying():
        charge(1)
        ship.enqueue(1)
        if not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return charge(2)

    @job
    def echo(value):
        return value

    @workflow
    def tags(names):
        echo(set(names))
        context().receive("go")
        return echo(len(names))

    @workflow
    def wide(count):
        return sum(part.result() for part in echo.enqueue_many([(n,) for n in range(count)]))
"""


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, supervisor):
    store = ["--store", request.getfixturevalue("postgres_url")] if request.param == "postgres" else []
    supervisor.serve(JOBS, *store)
    return supervisor


def waiting(run, text):
    return wait_until(lambda: text in ((status := run.status()).waits_for or "") and status, what=text)


def test_a_workflow_outlives_its_supervisor_and_starts_no_step_twice(shop):
    run = shop.client.enqueue("jobs.fulfil", 7)
    status = waiting(run, "packed")
    assert (status.state, status.attempts, status.history) == ("queued", 1, [])
    shop.kill()
    shop.restart()
    assert run.send("packed", [1, 2]) is True
    assert run.result(TIMEOUT) == ["parcel-1", "parcel-2"]
    assert sorted(shop.lines("effects")) == ["charge 7", "ship 1", "ship 2"]
    done = run.status()
    assert [(step.job, step.parent) for step in done.steps] == [
        (f"jobs.{name}", run.id) for name in ("charge", "ship", "ship")
    ]
    assert (done.attempts, len(done.history), done.started_at) == (1, 1, status.started_at)
    assert run.send("packed", [3]) is False


def test_replays_repeat_no_output_and_are_no_news(shop):
    with shop.client.events(timeout=TIMEOUT) as events:
        run = shop.client.enqueue("jobs.fulfil", 7)
        waiting(run, "packed")
        run.send("packed", [1])
        seen = []
        for event in events:
            seen += [event.event] * (event.run == run.id)
            if "succeeded" in seen:
                break
    assert seen == ["queued", "started", "succeeded"]
    chunks = [*run.logs()]
    assert [line.split()[-1] for line in "".join(c.text for c in chunks).splitlines()] == [
        "begun",
        "charged",
        "over",
    ]
    assert {chunk.attempt for chunk in chunks} == {1}
    assert shop.client.meters()["jobs.fulfil"].attempts == {"succeeded": 1}


def test_messages_are_sent_through_an_outage(shop):
    early = shop.client.using(unique="order-1").enqueue("jobs.fulfil", 1)
    waiting(early, "packed")
    shop.kill()
    printed = shop.python("""
        from jobs import fulfil
        print(fulfil.send("order-1", "packed", [1]))
        late = fulfil.enqueue(2)
        print(late.send("packed", [2]), late.ref)
    """)
    *answers, late = printed.split()
    assert answers == ["None", "None"]
    shop.restart()
    assert (early.result(TIMEOUT), shop.client.get(late).result(TIMEOUT)) == (["parcel-1"], ["parcel-2"])


def test_a_step_that_is_killed_does_not_take_the_except_with_it(shop):
    assert shop.client.enqueue("jobs.careful").result(TIMEOUT) == "timed_out"


def test_a_worker_that_dies_in_a_replay_has_started_nothing(shop):
    run = shop.client.enqueue("jobs.dying")
    assert run.result(TIMEOUT) == "payment-2"
    wait_until(lambda: all(step.finished for step in run.status().steps))
    assert sorted(shop.lines("effects")) == ["charge 1", "charge 2", "ship 1"]
    assert [(each.number, each.ending) for each in run.status().history] == [(1, "crashed"), (2, "succeeded")]


def test_a_cancel_is_cleaned_up_after(shop):
    run = shop.client.enqueue("jobs.fulfil", 7)
    waiting(run, "packed")
    assert run.cancel()
    with pytest.raises(RunFailed, match="was cancelled"):
        run.result(TIMEOUT)
    assert shop.lines("effects") == ["charge 7", "refund payment-7"]


def test_a_reload_adds_a_step_and_other_processes_see_the_same_set(shop):
    run = shop.client.enqueue("jobs.tags", [f"tag-{n}" for n in range(20)])
    waiting(run, "go")
    shop.write(
        "jobs.py", JOBS.replace("        echo(set(names))", "        charge(0)\n        echo(set(names))")
    )
    shop.client.reload()
    run.send("go")
    assert run.result(TIMEOUT) == 20
    assert [step.job for step in run.status().steps] == ["jobs.echo", "jobs.charge", "jobs.echo"]


def test_a_wide_fan_out_gives_every_result(shop):
    run = shop.client.enqueue("jobs.wide", 3000)
    assert run.result(TIMEOUT) == sum(range(3000))
    assert (len(run.status().steps), len(shop.client.runs(parent=run))) == (1000, 3000)
