"""Whatever a job does in a real worker ends as a recorded outcome, with its cause."""

import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from sched_jobs import InvalidArguments, ResultUnavailable, RunFailed, UnknownJob
from sched_protocol.limits import ERROR_CHARACTERS, TRACEBACK_CHARACTERS, VALUE_BYTES

VALUES = [
    None,
    (1, [2, (3,)], {4}, frozenset({5})),
    {(1, 2): b"\0", 3: "\ud800"},
    -(10**40),
    date(2030, 1, 31),
    datetime(2030, 1, 31, 2, 30),
    datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2030, 1, 31, tzinfo=UTC),
    timedelta(days=-1, microseconds=1),
    Decimal("0.10"),
    UUID(int=7),
    Path("a/b"),
]


@pytest.mark.parametrize("name", ["jobs.echo", "jobs.echo_async"])
def test_values_come_back_as_they_were_sent(client, name):
    runs = client.enqueue_many(name, [(value,) for value in VALUES])
    assert repr([run.result() for run in runs]) == repr(VALUES)


def test_a_value_just_under_the_limit_goes_there_and_back(client):
    assert len(client.enqueue("jobs.echo", bytes(VALUE_BYTES - 100)).result()) == VALUE_BYTES - 100


def test_a_call_by_name_is_checked_against_the_jobs_signature(client):
    before = client.status().runs
    with pytest.raises(InvalidArguments, match="valeu"):
        client.enqueue("jobs.echo", valeu=1)
    with pytest.raises(InvalidArguments, match="too many"):
        client.enqueue_many("jobs.echo", [(1,), (1, 2)])
    with pytest.raises(UnknownJob, match=r"Did you mean jobs\.echo"):
        client.enqueue("echo", 1)
    assert client.status().runs == before


@pytest.mark.parametrize(
    ("source", "cause"), [("object()", "cannot carry the result.*object"), ("bytes(2**24 + 1)", "16 MiB")]
)
def test_a_result_that_cannot_be_carried_does_not_undo_the_job(client, source, cause):
    run = client.enqueue("jobs.do_twice", f"result = {source}")
    with pytest.raises(ResultUnavailable, match=f"succeeded, but .*{cause}"):
        run.result()
    assert (run.status().state, run.status().attempts) == ("succeeded", 1)


def test_a_failure_is_raised_with_the_remote_traceback(client):
    with pytest.raises(
        RunFailed, match=r"(?s)of jobs\.do failed: KeyError: 'gone'.*jobs\.py.*in do"
    ) as caught:
        client.enqueue("jobs.do", "{}['gone']").result()
    assert (caught.value.state, caught.value.error) == ("failed", "KeyError: 'gone'")
    assert "sched_worker" not in caught.value.traceback
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_fail_leaves_its_message_and_its_result(client):
    with pytest.raises(RunFailed) as caught:
        client.enqueue("jobs.give_up", {"left": 3}).result()
    assert (caught.value.error, caught.value.result) == ("no such account", {"left": 3})


def test_retry_after_runs_again_even_with_no_retries(client):
    assert client.enqueue("jobs.defer", 2).result() == 3


@pytest.mark.parametrize("name", ["jobs.do", "jobs.do_async"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("sys.exit(3)", "SystemExit: 3"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise GeneratorExit", "GeneratorExit"),
        ("raise asyncio.CancelledError", "CancelledError"),
        ("raise StopIteration", "StopIteration"),
        ("raise ExceptionGroup('both', [OSError(1), KeyError(2)])", "both"),
        ("def f(): f()\nf()", "RecursionError"),
        ("bytes(2**60)", "MemoryError"),
        ("raise ValueError('\\0\\ud800' * 10**5)", "ValueError"),
        ("class Mute(Exception):\n  def __str__(self): 1 / 0\nraise Mute", "Mute"),
        ("class Mute(Fail):\n  def __str__(self): 1 / 0\nraise Mute('')", "Mute"),
        ("class Bare(Fail):\n  def __init__(self, why): pass\nraise Bare('bare')", "bare"),
        ("compile('1 +', 'typed', 'exec')", "SyntaxError"),
        ("input()", "EOFError"),
    ],
)
def test_anything_that_a_job_raises_fails_its_run_and_spares_its_worker(client, name, source, cause):
    workers = {worker.pid for worker in client.workers()}
    status = client.enqueue(name, source).wait()
    assert (status.state, status.attempts) == ("failed", 1)
    assert cause in status.error
    assert len(status.error) <= ERROR_CHARACTERS
    assert len(status.traceback) <= TRACEBACK_CHARACTERS
    assert {worker.pid for worker in client.workers()} == workers


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("os._exit(3)", "code 3"),
        ("os._exit(0)", "code 0"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os.execlp('true', 'true')", "code 0"),
    ],
)
def test_a_job_that_ends_its_process_fails_with_the_cause(client, source, cause):
    status = client.enqueue("jobs.do_at_most_once", source).wait()
    assert (status.state, [attempt.ending for attempt in status.history]) == ("failed", ["crashed"])
    assert cause in status.error


def test_each_crash_in_c_is_kept_with_its_worker_signal_and_stack(client):
    source = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); ctypes.string_at(0)"
    status = client.enqueue("jobs.do_twice", source).wait()
    assert "max_crashes=2" in status.error
    assert len({attempt.worker for attempt in status.history}) == 2
    for attempt in status.history:
        assert "SIGSEGV" in attempt.error
        assert "string_at" in attempt.traceback
        assert attempt.started_at <= attempt.finished_at


@pytest.mark.parametrize(
    "source",
    [
        "os.closerange(0, 3)",
        "sys.stdout.close(); sys.stderr.close()",
        "sys.stdout = None",
        "if not os.fork(): print('the child goes on')",
    ],
)
def test_a_job_that_spoils_its_process_succeeds_once_and_later_jobs_still_print(client, source):
    status = client.enqueue("jobs.do", f"{source}\nresult = 1").wait()
    assert (status.state, status.attempts, status.result) == ("succeeded", 1, 1)
    for _ in range(4):
        later = client.enqueue("jobs.do", "print('heard')")
        assert "heard\n" in "".join(chunk.text for chunk in later.logs(follow=True))


def test_closed_output_is_mended_where_poll_ignores_a_descriptor_with_no_events(supervisor, serve_work):
    as_on_macos = """
        import select
        class Poll:
            def __init__(self, real=select.poll):
                self.real = real()
            def register(self, descriptor, events):
                if events:
                    self.real.register(descriptor, events)
            def __getattr__(self, name):
                return getattr(self.real, name)
        select.poll = Poll
    """
    supervisor.env["PYTHONPATH"] = str(supervisor.write("site/sitecustomize.py", as_on_macos).parent)
    client = serve_work()
    client.enqueue("jobs.do", "os.close(1)").result()
    later = client.enqueue("jobs.do", "os.write(1, b'heard')")
    assert "".join(chunk.text for chunk in later.logs(follow=True)) == "heard"


def test_a_job_that_closes_every_descriptor_ends_and_later_jobs_run(client):
    status = client.enqueue("jobs.do_at_most_once", "os.closerange(0, 1024)").wait()
    assert status.attempts == 1
    assert status.state == "succeeded" or "worker" in status.error  # ZeroMQ's thread may abort first
    assert client.enqueue("jobs.echo", 1).result() == 1


def test_an_async_job_is_recorded_with_its_own_error_if_that_is_frozen(client):
    assert client.enqueue("jobs.raise_frozen").wait().error.startswith("jobs.Frozen")


def test_a_forked_child_of_a_job_may_use_the_context(client):
    source = (
        "if not os.fork(): [context().progress(n) for n in range(3000)]; os._exit(0)\nresult = os.wait()[1]"
    )
    assert client.enqueue("jobs.do", source).result() == 0


def test_waiting_for_a_run_inside_a_job_raises_and_points_to_after(client):
    with pytest.raises(RunFailed, match=r"RuntimeError: A job cannot wait .*after="):
        client.enqueue("jobs.wait_for_child").result()


def test_a_job_can_fan_out_and_read_the_results_of_finished_runs(client):
    total = client.enqueue("jobs.fan_out", 100).result()
    assert client.get(total).result() == sum(range(100))
