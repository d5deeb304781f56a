"""In this `django.tasks` backend, each task is a job of the same name, and each enqueue a run of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ParamSpec, TypeVar

from django.utils import timezone

from sched_jobs.client.django_transactions import after_commit, in_transaction
from sched_jobs.durable import current_workflow
from sched_protocol.errors import UnknownRun

from . import result_ids
from .results import amend, backend_key, new_result, result_of
from .task_jobs import job_for, task_of
from .tasks_api import BaseTaskBackend, Task, TaskResult, TaskResultDoesNotExist, task_enqueued

P = ParamSpec("P")
R = TypeVar("R")


class Backend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Task[..., Any]) -> None:
        super().validate_task(task)
        job_for(task)  # Django calls this for each task as it is defined, and has no registry of its own.

    def enqueue(self, task: Task[P, R], args: Sequence[Any], kwargs: Mapping[str, Any]) -> TaskResult[P, R]:
        self.validate_task(task)
        job = job_for(task)
        workflow = current_workflow.get()
        waits = not workflow and self.options.get("ENQUEUE_ON_COMMIT", True) and in_transaction()
        early_id = result_ids.new(job.name) if waits else None
        result = new_result(task, early_id or "", args, kwargs, self.alias)
        run = job.using(
            queue=task.queue_name,
            priority=int(task.priority),
            at=task.run_after and task.run_after.astimezone(),  # It is naive if USE_TZ is off.
            unique=early_id,
            meta=None if self._is_declared_for(job.name) else {backend_key(job.name): self.alias},
            on_commit=waits,
        ).enqueue(*result.args, **result.kwargs)

        def announce() -> str:
            amend(result, id=early_id or run.ref, enqueued_at=(now := timezone.now()))
            task_enqueued.send(type(self), task_result=result)
            return now.isoformat()

        if workflow:  # The step gets its id first, and then only one replay sends the signal.
            amend(result, id=run.ref)
            amend(result, enqueued_at=datetime.fromisoformat(workflow.record(announce)))
        elif waits:
            after_commit(announce)
        else:
            announce()
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        if current_workflow.get():
            raise RuntimeError(
                "A task's status would differ between replays: wait with Client().get(result.id).result()."
            )
        try:
            status = result_ids.find(str(result_id)).status()
            task = task_of(status.job)
        except (UnknownRun, ImportError, KeyError):
            raise TaskResultDoesNotExist(result_id) from None
        result = result_of(task, status)
        if not str(result_id).isdigit():  # A run that went through the inbox does not know its ref.
            amend(result, id=result_id)
        return result

    def _is_declared_for(self, job: str) -> bool:
        try:
            return task_of(job).backend == self.alias
        except ImportError:
            return False
