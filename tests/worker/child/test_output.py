"""What a run prints, logs and emits in a real worker reaches those who want it."""

import asyncio

from sched_jobs import MISSED, AsyncClient
from sched_protocol.limits import OUTPUT_BYTES
from tests.harness import wait_until


def output(run):
    return "".join(chunk.text for chunk in run.logs(follow=True))


def test_prints_logs_and_child_processes_are_kept_in_order_and_reach_the_supervisors_log(client, shared):
    run = client.enqueue("jobs.chatter")
    assert output(run).splitlines() == [
        "printed",
        "on stderr",
        "INFO sched.job.jobs.chatter: logged by the context",
        "WARNING library: logged by a library",
        "written in C \N{REPLACEMENT CHARACTER}",
        "from a child",
        "its stderr",
        "no newline",
    ]
    shared.wait_for_log("from a child")
    (line,) = [line for line in shared.log.splitlines() if "from a child" in line]
    assert f"run {run.id}" in line


def test_short_runs_that_are_handed_over_together_keep_their_own_output(client):
    sources = [(f"print({n}); os.write(1, b'raw {n}')",) for n in range(200)]
    runs = client.enqueue_many("jobs.do", sources)
    assert [output(run) for run in runs] == [f"{n}\nraw {n}" for n in range(200)]


def test_each_attempt_has_its_own_output(client):
    run = client.enqueue("jobs.do_twice", "print('try', context().attempt); 1 / 0")
    assert [(chunk.attempt, chunk.text) for chunk in run.logs(follow=True)] == [
        (1, "try 1\n"),
        (2, "try 2\n"),
    ]


def test_output_is_capped_and_keeps_its_start_and_end(client):
    text = output(client.enqueue("jobs.do", "print('first'); print('x' * 5_000_000); print('last')"))
    assert len(text) <= OUTPUT_BYTES
    assert (text[:6], text[-5:]) == ("first\n", "last\n")
    assert "bytes cut" in text


def test_the_last_output_of_a_job_that_is_killed_is_kept(client):
    assert output(client.enqueue("jobs.do_at_most_once", "print('bye'); os.kill(os.getpid(), 9)")) == "bye\n"


def test_output_and_progress_are_seen_while_the_job_runs(client, gate):
    run = client.enqueue("jobs.hold", gate.path, "half")
    live = run.logs(follow=True)
    assert next(live).text == "half before\n"
    progress = wait_until(lambda: run.status().progress)
    assert (progress.done, progress.total, progress.message) == (1, 2, "half")
    assert [chunk.text for chunk in run.logs()] == ["half before\n"]
    gate.open()
    assert [chunk.text for chunk in live] == ["half after\n"]


def test_a_subscriber_gets_the_events_of_its_channel_from_the_moment_it_subscribes(client):
    client.enqueue("jobs.announce", "day:1").wait()
    with client.events("day:1") as day, client.events("day:*", names="odd") as odd:
        client.enqueue("jobs.announce", "day:2", 2).wait()
        run = client.enqueue("jobs.announce", "day:1", 2)
        assert [(e.run, e.job, e.event, e.data) for e in (next(day), next(day))] == [
            (run.id, "jobs.announce", "even", (0, b"")),
            (run.id, "jobs.announce", "odd", (1, b"")),
        ]
        assert [next(odd).channel, next(odd).channel] == ["day:2", "day:1"]
        assert day.get(timeout=0) is None
    assert list(day) == []


def test_the_life_cycle_of_a_run_is_a_channel(client):
    with client.events(timeout="10ms") as events:
        run = client.enqueue("jobs.do_twice", "1 / (context().attempt - 1)")
        run.wait()
        seen = [event for event in events if event.run == run.id]
    assert [event.event for event in seen] == ["queued", "started", "retrying", "started", "succeeded"]
    assert "ZeroDivisionError" in seen[2].data["error"]


def test_a_slow_subscriber_holds_up_no_job_and_is_told_how_much_it_missed(client):
    with client.events("flood", timeout=0) as events:
        client.enqueue("jobs.announce", "flood", 100, 200_000).result()
        gap, *kept = events
    assert gap.event == MISSED
    assert [event.data[0] for event in kept] == list(range(gap.data["count"], 100))


def test_a_subscriber_outlives_a_restart_and_is_told_of_the_gap(serve_work, supervisor):
    client = serve_work()
    with client.events("news") as events:
        supervisor.kill()
        supervisor.restart()
        gap = next(events)
        assert (gap.event, gap.data) == (MISSED, {"count": None})
        client.enqueue("jobs.announce", "news")
        assert next(events).event == "even"


def test_events_and_output_can_be_followed_from_asyncio(client, shared):
    async def follow(client):
        async with client.events("news") as events:
            run = await client.enqueue("jobs.do", "print('said'); context().emit('news', 'told')")
            return (await anext(events)).event, [chunk.text async for chunk in run.logs(follow=True)]

    assert asyncio.run(follow(AsyncClient(shared.state))) == ("told", ["said\n"])


def test_a_hook_that_fails_on_entry_fails_the_attempt_even_if_another_swallows_errors(supervisor):
    client = supervisor.serve(
        """
        from contextlib import suppress
        from sched_jobs import around_run, job

        around_run(lambda: suppress(ZeroDivisionError))
        around_run(lambda: 1 / 0)

        @job
        def work(): ...
        """,
        workers=1,
    ).client
    assert client.enqueue("jobs.work").wait().error.startswith("ZeroDivisionError")


def test_around_run_wraps_each_attempt_of_sync_and_async_jobs(supervisor):
    client = supervisor.serve(
        """
        from sched_jobs import Retry, around_run, context, job

        @around_run
        def trace(context):
            print("enter", context.attempt)
            try:
                yield
            except OSError as error:
                print("saw", error)
                raise
            print("leave")

        @job(retry=Retry(2, backoff=0))
        def flaky():
            if context().attempt == 1:
                raise OSError("trouble")

        @job(retry=Retry(2, backoff=0))
        async def flaky_async():
            flaky()
        """,
        workers=1,
    ).client
    for name in ("jobs.flaky", "jobs.flaky_async"):
        assert output(client.enqueue(name)) == "enter 1\nsaw trouble\nenter 2\nleave\n"
