"""Ours alone, through each interface and feature. Where the job itself sets a limit, the title gives it."""

from benchmark.rows import P50, P99, RATE, Row
from benchmark.trials import Trial


def _case(name, title, workload, metric=RATE, **settings):
    return Row(name, title, metric, Trial("ours", workload, settings))


def _feature(name, title, job, runs, **options):
    return _case(name, title, "wide.feature", job=job, runs=runs, **options)


def _command(*arguments):
    return _case(
        "command", f"`sched {' '.join(arguments)}`", "wide.command", P50, arguments=arguments, samples=7
    )


def _outage(title, sync_delay=None, **settings):
    return Row(
        "outage", f"`enqueue` {title}, p99", P99, Trial("ours", "application.outage", settings, sync_delay)
    )


_THROUGH_DATABASE = Trial("ours-postgres", "application.through_database", {"runs": 3000})
_IN_THE_STORE = Trial("ours-postgres", "application.transactions", {"runs": 2000})

ROWS = [
    _case("sync", "`enqueue`", "throughput.single", runs=10_000),
    _case("sync", "`enqueue_many`", "throughput.bulk", runs=100_000),
    _case("sync", "`enqueue().result()`, p50", "response.result", P50, samples=500),
    _case("asyncio", "`aenqueue`, 1 task", "wide.asyncio_calls", runs=5000, tasks=1),
    _case("asyncio", "`aenqueue`, 100 tasks", "wide.asyncio_calls", runs=10_000, tasks=100),
    _case("asyncio", "`aenqueue_many`", "wide.asyncio_bulk", runs=100_000),
    _outage("with the supervisor killed", how="SIGKILL", samples=1000),
    _outage("with the supervisor frozen", how="SIGSTOP", samples=200),
    _outage("with it killed, and 2 ms syncs", 0.002, how="SIGKILL", samples=200),
    _outage("likewise, from 4 processes without a pause", 0.002, how="SIGKILL", samples=100, clients=4),
    _case("outage", "A start with 20,000 enqueues in the inbox", "application.backlog", runs=20_000),
    _case(
        "transactions",
        "SQLAlchemy transactions, sent after the commit",
        "application.transactions",
        runs=5000,
    ),
    Row("transactions", "SQLAlchemy transactions, in the store's database", RATE, _IN_THE_STORE),
    Row("address", "`enqueue` to a `postgresql://` address", RATE, _THROUGH_DATABASE),
    Row("address", "`enqueue().result()` likewise, p50", P50, _THROUGH_DATABASE),
    _command("--help"),
    _command("status"),
    _command("runs"),
    _command("run", "perform", '"count"', "--wait"),
    _case("scheduler", "`Scheduler`, 1 job", "wide.embedded", jobs=1, ticks=5000),
    _case("scheduler", "`Scheduler`, 1,000 jobs", "wide.embedded", jobs=1000, ticks=10),
    _case("fixture", "pytest, with a year of daily and hourly jobs", "wide.fixture", P50),
    _feature("1ms", "1 ms jobs (at best 2,000/s)", "sleep_1ms", 3000),
    _case("1ms", "1 ms jobs, single calls", "wide.single_calls", job="sleep_1ms", runs=3000),
    _feature("100ms", "100 ms jobs (at best 20/s)", "sleep_100ms", 40),
    _case("arguments", "100 KB arguments, single calls", "wide.large_arguments", runs=1000, size=100_000),
    _case("many-jobs", "1,000 jobs in 100 queues", "wide.many_jobs", runs_each=20),
    _feature("concurrency", "`concurrency=1`", "one_at_a_time", 5000),
    _feature("rate", '`rate="2000/s"`', "rate_limited", 8000),
    _case("limit-keys", "`concurrency=1` for each of 1,000 keys", "wide.limit_keys", keys=1000, runs_each=5),
    _feature("tenants", "With a shared `Limit` of 100 at once", "shared_limit", 20_000),
    _case("tenants", "Debounced `enqueue`, on 100 keys", "tenants.debounced", calls=5000, keys=100),
    *(
        _case("tenants", f"Draining {keys:,} keys of {each:,}", "tenants.drain", keys=keys, runs_each=each)
        for keys, each in ((10, 10_000), (1000, 100), (10_000, 1), (100_000, 1))
    ),
    _case(
        "fairness",
        "A slot beside 2,000 runs of 50 ms, p99",
        "tenants.slots_beside_a_backlog",
        P99,
        seconds=10,
    ),
    _case("fairness", "A quiet tenant's run likewise, p99", "tenants.quiet_tenant", P99, samples=100),
    _feature("retries", "Two failures before each success", "third_time_lucky", 2000),
    _feature("at-most-once", '`on_crash="fail"`', "at_most_once", 5000),
    _feature("timeout", "With a timeout", "with_timeout", 20_000),
    _feature("async-jobs", "Async no-op jobs", "async_no_op", 20_000),
    _feature("async-jobs", "Async 100 ms jobs", "async_sleep_100ms", 2000),
    _feature("threads", "No-op jobs on 16 threads", "no_op", 20_000, flags=["--threads", "16"]),
    _feature(
        "threads", "100 ms jobs on 16 threads (at best 320/s)", "sleep_100ms", 640, flags=["--threads", "16"]
    ),
    _feature("printing", "Jobs that print 10 lines", "printing", 10_000),
    _feature("64-workers", "No-op jobs on 64 workers", "no_op", 50_000, workers=64),
    _feature("64-workers", "100 ms jobs on 64 workers (at best 640/s)", "sleep_100ms", 1280, workers=64),
]
