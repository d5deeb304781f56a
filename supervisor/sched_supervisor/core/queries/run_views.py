"""These views show runs to clients: their statuses, logs and output, and pages of them."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from sched_protocol import requests
from sched_protocol.errors import UnknownRun
from sched_protocol.failures import error_group
from sched_protocol.limits import MIB
from sched_protocol.records import (
    FailureGroup,
    RunStatus,
    to_datetime,
)
from sched_protocol.values import brief, show_call
from sched_protocol.wire import encode
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import count_failures
from sched_supervisor.core.stages import QUEUED, STATE_OF, UNFINISHED

_OUTPUT_CHUNKS = 100
_GROUPED_RUNS = 1000
_COUNTED_RUNS = 2000
_CALL_PAGE_BYTES = 4 * MIB
_READ_BYTES = _CALL_PAGE_BYTES // 32
"""Arguments that are stored apart count for this beside their size, as each takes a round trip."""
_LOG_PAGE_BYTES = MIB
_LOG_READ_BYTES = _LOG_PAGE_BYTES // 100
"""A log or a call that is stored apart counts for this too."""


def run_status(core: Core, run_id: int) -> RunStatus:
    return with_steps(core, own_status(core, run_id))


def with_steps(core: Core, status: RunStatus) -> RunStatus:
    """This adds what is only for people to read, which a wait for a result is spared."""
    steps = core.store.history.steps(status.id) if status.is_workflow else []
    return replace(status, steps=steps, arguments=brief(status.packed_call, show_call))


def own_status(core: Core, run_id: int) -> RunStatus:
    if status := core.store.history.status(run_id):
        return status
    raise UnknownRun.named(run_id)


def log_page(core: Core, request: requests.ReadWorkflowLogs) -> requests.LogPage:
    store = core.store
    is_one = request.run is not None
    workflows = store.workflows
    records = workflows.get([request.run or 0]) if is_one else workflows.page(request.after, requests.CHUNK)
    runs = [run for run in store.runs.get(records) if is_one or run.stage in UNFINISHED]
    endings = store.history.count_endings([run.id for run in runs if run.attempts > run.waits])
    page = []
    room = _LOG_PAGE_BYTES
    for run in runs:
        record = records[run.id]
        logged = requests.LoggedRun(
            run=run.id,
            job=run.job,
            queue=run.queue,
            call=run.call or store.runs.call_of(run.id),
            log=core.workflow_logs.whole_log(record),
            scheduled_for=run.scheduled_for,
            meta=run.meta,
            attempt=run.attempts - run.waits + (run.stage in QUEUED),
            failures=count_failures(endings, run.id),
            wait=encode(record.wait) if record.wait else None,
        )
        page.append(logged)
        reads = (run.call is None) + (record.size > len(record.tail))
        room -= len(logged.call) + record.size + len(run.meta or b"") + reads * _LOG_READ_BYTES
        if room <= 0:
            return requests.LogPage(page, run.id)
    return requests.LogPage(page, max(records) if len(records) == requests.CHUNK else None)


def run_with_key(core: Core, name: str, key: str) -> int | None:
    job = core.catalog.get(name)
    held = core.store.unique_keys.holder(job.spec.name if job else name, key)
    return held.run if held else None


def run_page(core: Core, request: requests.ListRuns) -> requests.RunPage:
    ids, cursor = core.store.search.scan(request.selector, request.before, request.limit)
    return requests.RunPage(core.store.history.describe(ids), cursor)


def run_count(core: Core, request: requests.CountRuns) -> requests.RunCount:
    ids, cursor = core.store.search.scan(request.selector, request.before, _COUNTED_RUNS)
    return requests.RunCount(
        Counter(STATE_OF[stage] for stage in core.store.runs.stages(ids).values()), cursor
    )


def failure_page(core: Core, request: requests.ListFailures) -> requests.FailurePage:
    if request.selector.state not in (None, "failed"):
        return requests.FailurePage([], None)
    ids, cursor = core.store.search.scan(
        replace(request.selector, state="failed"), request.before, _GROUPED_RUNS
    )
    members: defaultdict[tuple[str, str], list[tuple[float, int, str]]] = defaultdict(list)
    for run, job, error, finished_at in core.store.history.errors(ids):
        members[job, error_group(error)].append((finished_at, run, error))
    groups = []
    for (job, group), runs in members.items():
        last_at, run, error = max(runs)
        times = {"first_at": to_datetime(min(runs)[0]), "last_at": to_datetime(last_at)}
        groups.append(
            FailureGroup(job=job, error_group=group, count=len(runs), run=run, error=error, **times)
        )
    return requests.FailurePage(groups, cursor)


def call_page(core: Core, request: requests.ListCalls) -> requests.CallPage:
    selector = requests.Selector(job=request.job, state="queued")
    ids, cursor = core.store.search.scan(selector, request.before, requests.CHUNK)
    calls: dict[int, bytes] = {}
    room = _CALL_PAGE_BYTES
    for run in reversed(core.store.runs.get(ids)):
        calls[run.id] = run.call or core.store.runs.call_of(run.id)
        room -= len(calls[run.id]) + (0 if run.call else _READ_BYTES)
        if room <= 0:
            return requests.CallPage(calls, run.id)
    return requests.CallPage(calls, cursor)


def output_page(core: Core, request: requests.ReadOutput) -> requests.OutputPage:
    runs = core.store.runs.get([request.run])
    if not runs:
        raise UnknownRun.named(request.run)
    chunks = core.store.history.output(request.run, request.after, _OUTPUT_CHUNKS)
    finished = runs[0].stage not in UNFINISHED and len(chunks) < _OUTPUT_CHUNKS
    worker = core.workers.holder(request.run)
    return requests.OutputPage(chunks, finished, worker.runs[request.run].output_tail if worker else None)
