"""These steps come up again and again in the tests of the server."""

from tests.harness import wait_until


def started(supervisor, count=1):
    """The pid of the worker in which the `count`th gated attempt has started."""
    wait_until(lambda: len(supervisor.lines("started")) >= count, what="the job to start")
    return int(supervisor.lines("started")[count - 1])


def open_gate(supervisor, name="gate"):
    (supervisor.folder / name).touch()


def endings(run):
    return [attempt.ending for attempt in run.status().history]


def warm_up(client):
    """Let the supervisor learn that `step` is short, so that it hands its runs over in batches."""
    for run in client.enqueue_many("jobs.step", [(0,)] * 300):
        run.result(60)


def steps(supervisor):
    return [int(line) for line in supervisor.lines("steps") if line != "0"]
