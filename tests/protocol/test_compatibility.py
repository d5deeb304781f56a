"""Peers and stores of release 0.1.0 keep working. The bytes in wire_0_1_0.txt come from its code."""

from pathlib import Path

import pytest
from msgpack import unpackb
from msgspec import msgpack

from sched_protocol import requests, wire
from sched_protocol.jobs import JobSpec, Rate, RetryPolicy
from sched_protocol.pool import messages as pool
from sched_protocol.pool.session import CommandBatch, Report
from sched_protocol.records import Progress
from sched_protocol.remote import messages as remote
from sched_protocol.schedules import AtStart, Cron, Daily, Every, Once, Schedule
from sched_protocol.values import pack_call

LINES = Path(__file__).with_name("wire_0_1_0.txt").read_text().splitlines()
RECORDED = {tag: bytes.fromhex(data) for tag, data in (line.split() for line in LINES if line[0] != "#")}

# Values are given by keyword, so that two fields that change places are noticed.
CALL = pack_call((1,), {"a": 2})
SELECTOR = requests.Selector(ids=(1, 2), job="job", queue="mail", state="failed", since=5.0)
OPTIONS = requests.Options(
    delay=1.0,
    at=2.0,
    slot=3.0,
    priority=4,
    queue="mail",
    timeout=5.0,
    unique="key",
    unique_for=6.0,
    limit_key="tenant",
    after=(7,),
)
SPEC = JobSpec(
    name="job",
    schedule=Every(interval=60.0),
    aliases=("old",),
    missed="all",
    overlap="queue",
    retry=RetryPolicy(attempts=3, backoff=2.0, max_backoff=9.0),
    on_crash="fail",
    max_crashes=2,
    timeout=30.0,
    stop_grace=4.0,
    queue="mail",
    priority=7,
    concurrency=8,
    rate=Rate(count=10, period=60.0),
    sharing="async",
    parameters=(("a", 1, True),),
    summary="Send.",
    slot_window=0.5,
)
TASK = pool.Task(run=1, attempt=2, job="job", call=CALL, scheduled_for=3.0, timeout=4.0)
OUTCOME = pool.Outcome(
    run=1,
    attempt=2,
    ending="raised",
    started_at=3.0,
    finished_at=4.0,
    result=b"\x05",
    error="error",
    traceback="trace",
    retryable=False,
    retry_after=6.0,
)
REPORT = Report(pool="pool", incarnation=1, session=2, number=3, events=[pool.WorkerGone(worker="w")])
BATCH = CommandBatch(incarnation=1, session=2, number=3, committed=4, commands=[pool.ReloadWorkers()])

REQUESTS = [
    requests.Enqueue(
        job="job", calls=[CALL], origin=requests.Declared(queue="mail", priority=3), options=OPTIONS
    ),
    requests.GetRun(run=1, wait=2.0),
    requests.FindRun(job="job", unique="key"),
    requests.ListRuns(selector=SELECTOR, before=9, limit=10),
    requests.ChangeRuns(action="retry", selector=SELECTOR, before=9, dry_run=True),
    requests.ReadOutput(run=1, after=(2, 3), wait=4.0),
    requests.PutSchedule(job="job", name="name", rule=Every(60.0), call=CALL, origin={(1, ("a",)): None}),
    requests.RemoveSchedule(job="job", name="name"),
    requests.ListSchedules(job="job", after=("a", "b"), limit=10),
    requests.SetPaused(paused=True, job="job", queue="mail"),
    requests.CancelJob(job="job"),
    requests.GetStatus(),
    requests.ListJobs(after="job"),
    requests.Explain(job="job"),
    requests.ListQueues(),
    requests.ListWorkers(),
    requests.ListProblems(),
    requests.ReadMeters(),
    requests.ReadEvents(subscription="id", channel="runs", names=("failed",), cursor=1, wait=2.0),
    requests.Unsubscribe(subscription="id"),
    requests.Reload(),
    requests.Stop(),
    requests.AddKey(name="name", role="worker", public=b"k" * 32),
    requests.RevokeKey(name="name"),
    requests.ListKeys(),
]
COMMANDS = [
    pool.Execute(worker="w", tasks=[TASK], shared=True),
    pool.Cancel(worker="w", run=1, attempt=2),
    pool.ReloadWorkers(),
]
EVENTS = [
    pool.JobsDefined(code_id="code", jobs=[SPEC]),
    pool.WorkerStarted(
        worker="w",
        pid=1,
        host="host",
        started_at=2.0,
        queues=["mail"],
        excluded=["slow"],
        threads=3,
        async_limit=4,
    ),
    pool.WorkerReady(worker="w", jobs=frozenset({"job"})),
    pool.WorkerDraining(worker="w"),
    pool.WorkerGone(worker="w"),
    pool.MemorySampled(worker="w", memory=1),
    pool.AttemptsEnded(worker="w", outcomes=[OUTCOME]),
    pool.AttemptsReturned(worker="w", attempts=[(1, 2)]),
    pool.OutputWritten(run=1, attempt=2, position=3, text="text"),
    pool.ProgressReported(run=1, attempt=2, progress=Progress(done=3.0, total=4.0, message="text")),
    pool.EventEmitted(run=1, job="job", channel="news", event="changed", data=b"\x02"),
    pool.BootStatus(error="error"),
    pool.Reloaded(error="error"),
    pool.PoolSnapshot(attempts={"w": [(1, 2)]}, sharing=("w",)),
]
UP = [
    remote.Hello(version=1, as_pool=True),
    remote.Call(number=1, request=b"request"),
    remote.ReportMessage(REPORT),
]
DOWN = [
    remote.Leading(term=1, lease=2.0),
    remote.NotLeading(why="why"),
    remote.CallReply(number=1, reply=b"reply"),
    remote.CommandsMessage(BATCH),
    remote.Rejected(why="why"),
]
SCHEDULES = [
    Every(interval=60.0, run_at_start=True, after_finish=False),
    AtStart(),
    Cron(expr="30 2 * * *", tz="UTC"),
    Daily(expr="30 2 * * *", tz="UTC"),
    Once(at=1.0),
]
UNIONS = {
    pool.PoolCommand: COMMANDS,
    pool.PoolEvent: EVENTS,
    remote.Up: UP,
    remote.Down: DOWN,
    Schedule: SCHEDULES,
}
MESSAGES = [(union, message) for union, messages in UNIONS.items() for message in messages]


def tag_of(message):
    return message.__struct_config__.tag


def extends(new, old):
    """Whether `new` is `old`, but for fields that were added at the end of an array or to a map."""
    if isinstance(old, tuple):
        return isinstance(new, tuple) and len(new) >= len(old) and all(map(extends, new, old))
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and extends(new[key], old[key]) for key in old)
    return type(new) is type(old) and new == old


def plain(data):
    return unpackb(data, use_list=False, strict_map_key=False)


def test_every_recorded_message_is_checked():
    assert {*map(tag_of, REQUESTS), *(tag_of(message) for _, message in MESSAGES)} == set(RECORDED)


@pytest.mark.parametrize("expected", REQUESTS, ids=tag_of)
def test_a_request_is_read_and_written_as_in_the_first_release(expected):
    recorded = RECORDED[tag_of(expected)]

    assert wire.decode_request(recorded) == (b"id", expected)
    assert extends(plain(wire.encode_request(b"id", expected)), plain(recorded))


@pytest.mark.parametrize(("union", "expected"), MESSAGES, ids=[tag_of(message) for _, message in MESSAGES])
def test_a_message_or_a_stored_schedule_is_read_and_written_as_in_the_first_release(union, expected):
    recorded = RECORDED[tag_of(expected)]

    assert msgpack.decode(recorded, type=union) == expected
    assert extends(plain(wire.encode(expected)), plain(recorded))
