"""A run's status is translated here into Django's TaskResult."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ParamSpec, TypeVar

from django.conf import settings
from django.utils import timezone

from sched_protocol.records import AttemptInfo, Ending, RunState, RunStatus

from . import result_ids
from .tasks_api import Task, TaskError, TaskResult, TaskResultStatus, normalize_json

P = ParamSpec("P")
R = TypeVar("R")

LABEL = "_django"
"""In the runs that release 0.1.0 has stored, this keyword argument holds the result's id and its backend."""

_STATUS: dict[RunState, TaskResultStatus] = {
    "queued": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
}
_CLASS_OF_ENDING: dict[Ending | None, str] = {
    "gave_up": "sched_jobs.Fail",
    "timed_out": "builtins.TimeoutError",
}
_NO_ERROR = (None, "succeeded", "deferred")
_NO_EXCEPTION = "sched_jobs.RunFailed"


def backend_key(job: str) -> str:
    """A run's meta has this if it went through another backend than its task's own.

    It names the job, as a job may pass its meta on to the tasks that it enqueues.
    """
    return f"backend of {job}"


def new_result(
    task: Task[P, R], result_id: str, args: Sequence[Any], kwargs: Mapping[str, Any], backend: str
) -> TaskResult[P, R]:
    return TaskResult(
        task=task,
        id=result_id,
        status=TaskResultStatus.READY,
        enqueued_at=None,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=as_json(args),
        kwargs=as_json(kwargs),
        backend=backend,
        errors=[],
        worker_ids=[],
    )


def result_of(task: Task[..., Any], status: RunStatus) -> TaskResult[..., Any]:
    kwargs = status.kwargs
    label = kwargs.pop(LABEL, {})
    early_id = status.unique if result_ids.is_early(status.unique or "") else label.get("id")
    task = task.using(
        backend=status.meta.get(backend_key(status.job)) or label.get("backend"),
        queue_name=status.queue,
        priority=status.priority,
        run_after=_local(status.scheduled_for),
    )
    attempts = status.history
    result: TaskResult[..., Any] = TaskResult(
        task=task,
        id=early_id or str(status.id),
        status=_STATUS.get(status.state, TaskResultStatus.FAILED),
        enqueued_at=_local(status.enqueued_at),
        started_at=_local(attempts[0].started_at) if attempts else None,
        last_attempted_at=_local(attempts[-1].started_at) if attempts else None,
        finished_at=_local(status.finished_at),
        args=list(status.args),
        kwargs=kwargs,
        backend=task.backend,
        errors=[_error_of(attempt) for attempt in attempts if attempt.ending not in _NO_ERROR],
        worker_ids=[attempt.worker or "" for attempt in attempts],
    )
    if result.status == TaskResultStatus.FAILED and not result.errors:
        result.errors.append(TaskError(exception_class_path=_NO_EXCEPTION, traceback=status.error or ""))
    amend(result, _return_value=status.result)
    return result


def amend(result: TaskResult[..., Any], **fields: Any) -> None:
    """A result is frozen to its users. Django's own backends change it in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def as_json(value: Any) -> Any:
    """Django promises a trip through JSON, which also makes plain text of a choice or a SafeString."""
    return json.loads(json.dumps(normalize_json(value)))


def _error_of(attempt: AttemptInfo) -> TaskError:
    error = attempt.error or ""
    path = _CLASS_OF_ENDING.get(attempt.ending, _NO_EXCEPTION)
    # The error has the class's bare name. The traceback has its module too, unless that is builtins.
    heading = rf"^[ |]*((?:[\w<>]+\.)*{re.escape(error.partition(':')[0])})(?::|$)"
    if attempt.ending == "raised" and (names := re.findall(heading, attempt.traceback or "", re.MULTILINE)):
        path = names[-1] if "." in names[-1] else f"builtins.{names[-1]}"
    return TaskError(exception_class_path=path, traceback=attempt.traceback or error)


def _local(when: datetime | None) -> datetime | None:
    return when if settings.USE_TZ or when is None else timezone.make_naive(when)
