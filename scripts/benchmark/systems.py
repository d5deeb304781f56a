"""The configurations that can be measured."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class System:
    label: str
    adapter: str  # a module of benchmark.adapters
    server: str | None = None  # a key of servers.SERVERS
    env: dict = field(default_factory=dict)


DRAMATIQ_TUNING = {"dramatiq_queue_prefetch": "1000", "dramatiq_worker_timeout": "10"}
HEAVY_IMPORTS = {"BENCH_IMPORTS": "pandas django.db.models django.core.handlers.wsgi sqlalchemy.orm"}

OURS = {
    "ours": System("ours", "ours"),
    "ours-postgres": System("ours (PostgreSQL)", "ours", "postgres"),
    "ours-workflows": System("ours", "workflows.ours"),
    "ours-workflows-postgres": System("ours (PostgreSQL)", "workflows.ours", "postgres"),
}
PEERS = {
    "pgqueuer": System("PgQueuer", "pgqueuer", "postgres"),
    "huey-sqlite": System("Huey (SQLite, fsync)", "huey"),
    "huey-redis": System("Huey (Redis, fsync)", "huey", "redis-fsync"),
    "dramatiq": System("Dramatiq (Redis, fsync)", "dramatiq", "redis-fsync", DRAMATIQ_TUNING),
    "celery": System("Celery (Redis, no fsync)", "celery", "redis"),
    "rq": System("RQ (Redis, no fsync)", "rq", "redis"),
    "apscheduler-sqlite": System("APScheduler (SQLite)", "apscheduler", env={"BENCH_JOB_STORE": "sqlite"}),
    "apscheduler-memory": System("APScheduler (memory)", "apscheduler", env={"BENCH_JOB_STORE": "memory"}),
}
WORKFLOW_PEERS = {
    "dbos": System("DBOS (PostgreSQL)", "workflows.dbos", "postgres"),
    "absurd": System("Absurd (PostgreSQL)", "workflows.absurd", "postgres"),
    "flexiq": System("flexiq (SQLite, no fsync)", "workflows.flexiq"),
}
DEPLOYED = {
    "ours-heavy": System("ours", "ours", env=HEAVY_IMPORTS),
    "celery-heavy": System("Celery (prefork)", "celery", "redis", HEAVY_IMPORTS),
    "ours-distant": System("ours", "ours", "distant-postgres"),
    "pgqueuer-distant": System("PgQueuer", "pgqueuer", "distant-postgres"),
}
SYSTEMS = OURS | PEERS | WORKFLOW_PEERS | DEPLOYED
