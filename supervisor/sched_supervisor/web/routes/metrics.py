"""`/metrics` reads the supervisor at each scrape, and answers in the format of Prometheus."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from sched_protocol.records import (
    BUCKETS,
    JobInfo,
    JobMeter,
    Problem,
    ProblemKind,
    QueueInfo,
    Status,
    WorkerInfo,
    WorkerState,
)
from sched_supervisor.outlook import Outlooks
from sched_supervisor.web.queries import client_of, fetch_outlooks

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_JOB = "job_name"  # Prometheus sets a label "job" of its own
_OUTCOMES = ("succeeded", "failed", "cancelled", "skipped")
_BOUNDS = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
_HISTOGRAMS = {
    "lateness": "From a slot to the start of its run.",
    "wait": "From when an enqueued run was due to its start.",
    "duration": "How long an attempt ran.",
}

Rows = Iterable[tuple[Sequence[str], float]]


class _Scrape(Collector):
    def __init__(self, *groups: Iterable[Metric]) -> None:
        self._metrics = chain(*groups)

    def collect(self) -> Iterable[Metric]:
        return self._metrics


async def metrics(request: Request) -> Response:
    client = client_of(request)
    outlooks = await fetch_outlooks(client)
    jobs = await client.jobs()
    scrape = _Scrape(
        _of_supervisor(outlooks.status, await client.health()),
        _of_meters(await client.meters(), jobs),
        _of_jobs(jobs, outlooks),
        _of_queues(outlooks.queues),
        _of_workers(await client.workers()),
    )
    return Response(await run_in_threadpool(generate_latest, scrape), media_type=_CONTENT_TYPE)


def _of_supervisor(status: Status, problems: list[Problem]) -> Iterator[Metric]:
    started_at = status.started_at.timestamp()
    yield GaugeMetricFamily("sched_start_time_seconds", "When the supervisor started.", started_at)
    yield GaugeMetricFamily("sched_paused", "1 while everything is paused.", status.paused)
    kinds = Counter(problem.kind for problem in problems)
    rows = [([kind], kinds[kind]) for kind in get_args(ProblemKind)]
    yield _gauge("problems", "What `sched health` reports.", ["kind"], rows)


def _of_meters(meters: Mapping[str, JobMeter], jobs: list[JobInfo]) -> Iterator[Metric]:
    runs = CounterMetricFamily("sched_runs", "Finished runs.", labels=[_JOB, "outcome"])
    attempts = CounterMetricFamily("sched_attempts", "Finished attempts.", labels=[_JOB, "ending"])
    crashes = CounterMetricFamily("sched_crashes", "Attempts whose worker died.", labels=[_JOB])
    # A series must be seen at zero for `increase()` to notice its first failure.
    for name in sorted(meters.keys() | {job.name for job in jobs}):
        outcomes, endings = (meters[name].runs, meters[name].attempts) if name in meters else ({}, {})
        for outcome in _OUTCOMES:
            runs.add_metric([name, outcome], outcomes.get(outcome, 0))
        for ending, count in endings.items():
            attempts.add_metric([name, ending], count)
        crashes.add_metric([name], endings.get("crashed", 0) + endings.get("suspected", 0))
    yield from (runs, attempts, crashes)
    for field, meaning in _HISTOGRAMS.items():
        family = HistogramMetricFamily(f"sched_run_{field}_seconds", meaning, labels=[_JOB])
        for name, meter in meters.items():
            histogram = getattr(meter, field)
            buckets = list(zip(_BOUNDS, accumulate(histogram.counts), strict=True))
            family.add_metric([name], buckets, histogram.sum)
        yield family


def _of_jobs(jobs: list[JobInfo], outlooks: Outlooks) -> Iterator[Metric]:
    rows = [([job.name], job.last_success_at.timestamp()) for job in jobs if job.last_success_at]
    yield _gauge("job_last_success_timestamp_seconds", "When the job last succeeded.", [_JOB], rows)
    rows = [([job.name], at.timestamp()) for job in jobs if (at := outlooks.of_job(job).at)]
    yield _gauge("job_next_slot_timestamp_seconds", "When the job is next due, unless held.", [_JOB], rows)
    rows = [([job.name], job.is_failing) for job in jobs]
    yield _gauge("job_failing", "1 while the job, or one of its schedules, is failing.", [_JOB], rows)
    rows = [([job.name], outlooks.of_job(job).state == "paused") for job in jobs]
    yield _gauge("job_paused", "1 while any pause holds the job.", [_JOB], rows)


def _of_queues(queues: list[QueueInfo]) -> Iterator[Metric]:
    states = "ready", "delayed", "running"
    rows = [([queue.name, state], getattr(queue, state)) for queue in queues for state in states]
    yield _gauge("queue_depth", "Unfinished runs.", ["queue", "state"], rows)
    rows = [([queue.name], queue.paused) for queue in queues]
    yield _gauge("queue_paused", "1 while the queue is paused.", ["queue"], rows)


def _of_workers(workers: list[WorkerInfo]) -> Iterator[Metric]:
    states = Counter(worker.state for worker in workers)
    rows = [([state], states[state]) for state in get_args(WorkerState)]
    yield _gauge("workers", "Worker processes.", ["state"], rows)
    memory = sum(worker.memory for worker in workers)
    yield GaugeMetricFamily("sched_workers_memory_bytes", "Resident memory of all workers.", memory)


def _gauge(name: str, meaning: str, labels: list[str], rows: Rows) -> Metric:
    family = GaugeMetricFamily(f"sched_{name}", meaning, labels=labels)
    for values, value in rows:
        family.add_metric(values, value)
    return family
