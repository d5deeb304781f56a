"""Applications import this package to define jobs, to enqueue them, and to talk to the supervisor."""

from sched_protocol.errors import (
    Forbidden,
    InvalidArguments,
    InvalidRequest,
    Refused,
    ReloadFailed,
    SchedError,
    StoreFailed,
    UnknownJob,
    UnknownRun,
    Unreachable,
)
from sched_protocol.records import Event, RunInfo, RunStatus
from sched_protocol.schedules import Schedule, cron, daily, every, holidays, once, weekends
from sched_protocol.values import UnsupportedValue

from .attempt import CancelToken, Context, Fail, RetryAfter, context
from .client.client import AsyncClient, Client
from .client.events import MISSED
from .client.receipt import NotCommitted
from .client.run import AsyncRun, ResultUnavailable, Run, RunFailed
from .define.decorators import around_run, job, on_boot, on_enqueue, on_shutdown, workflow
from .define.job import Job, Workflow
from .define.options import Limit, Retry
from .durable import Cancelled, Diverged, WorkflowError
from .values.registered import register_type

__all__ = [
    "MISSED",
    "AsyncClient",
    "AsyncRun",
    "CancelToken",
    "Cancelled",
    "Client",
    "Context",
    "Diverged",
    "Event",
    "Fail",
    "Forbidden",
    "InvalidArguments",
    "InvalidRequest",
    "Job",
    "Limit",
    "NotCommitted",
    "Refused",
    "ReloadFailed",
    "ResultUnavailable",
    "Retry",
    "RetryAfter",
    "Run",
    "RunFailed",
    "RunInfo",
    "RunStatus",
    "SchedError",
    "Schedule",
    "StoreFailed",
    "UnknownJob",
    "UnknownRun",
    "Unreachable",
    "UnsupportedValue",
    "Workflow",
    "WorkflowError",
    "around_run",
    "context",
    "cron",
    "daily",
    "every",
    "holidays",
    "job",
    "on_boot",
    "on_enqueue",
    "on_shutdown",
    "once",
    "register_type",
    "weekends",
    "workflow",
]
