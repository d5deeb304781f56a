"""Each Django task has a job that executes it, with the task's context and signals."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, iscoroutinefunction
from traceback import format_exception
from typing import Any

from django.utils import timezone
from django.utils.module_loading import import_string

from sched_jobs.attempt import RetryAfter, context
from sched_jobs.client.client import AsyncClient, Client
from sched_jobs.define.decorators import job
from sched_jobs.define.job import Job
from sched_jobs.endings import allow_clean_exit, decisive
from sched_jobs.values.hints import signature_of

from .connections import LeakGuard
from .results import LABEL, amend, as_json, new_result, result_of
from .tasks_api import Task, TaskContext, TaskError, TaskResult, TaskResultStatus, task_finished, task_started

_jobs: dict[str, Job[..., Any]] = {}
_tasks: dict[str, Task[..., Any]] = {}


def job_for(task: Task[..., Any]) -> Job[..., Any]:
    """Define the task's job, the first time."""
    name = task.module_path
    if name not in _jobs:
        execute = _on_loop(task) if iscoroutinefunction(task.func) else _in_thread(task)
        execute.__signature__ = _signature_of_run(task)  # type: ignore[attr-defined]
        define = job(name=name, queue=task.queue_name, priority=int(task.priority))
        _jobs[name] = define(wraps(task.func)(execute))
        _tasks[name] = task
    return _jobs[name]


def task_of(job_name: str) -> Task[..., Any]:
    """Raises ImportError or KeyError."""
    found = import_string(job_name)
    # After `later = task(function)`, the name is still that of the plain function.
    return found if isinstance(found, Task) else _tasks[job_name]


def _signature_of_run(task: Task[..., Any]) -> Signature:
    """It has no annotations, as Django's arguments are JSON. A decorator's own parameters are what count."""
    parameters = [*signature_of(task.func, follow_wrapped=False).parameters.values()]
    if task.takes_context and parameters[0].kind is not Parameter.VAR_POSITIONAL:
        del parameters[0]
    parameters = [parameter.replace(annotation=Parameter.empty) for parameter in parameters]
    if all(parameter.kind is not Parameter.VAR_KEYWORD for parameter in parameters):
        parameters.append(Parameter(LABEL, Parameter.KEYWORD_ONLY, default=None))
    return Signature(parameters)


def _in_thread(task: Task[..., Any]) -> Callable[..., Any]:
    def execute(*args: Any, **kwargs: Any) -> Any:
        run_id = _run_of(task)
        result = result_of(task, Client().show(run_id)) if run_id else _unrecorded(task, args, kwargs)
        sender = type(result.task.get_backend())
        task_started.send_robust(sender, task_result=result)
        value = None
        try:
            with LeakGuard(), allow_clean_exit():
                value = as_json(_call(result))
        except BaseException as error:
            if not isinstance(decisive(error), RetryAfter):
                task_finished.send_robust(sender, task_result=_failed(result, error))
            raise
        task_finished.send_robust(sender, task_result=_succeeded(result, value))
        return value

    return execute


def _on_loop(task: Task[..., Any]) -> Callable[..., Any]:
    async def execute(*args: Any, **kwargs: Any) -> Any:
        run_id = _run_of(task)
        result = (
            result_of(task, await AsyncClient().show(run_id)) if run_id else _unrecorded(task, args, kwargs)
        )
        sender = type(result.task.get_backend())
        await task_started.asend_robust(sender, task_result=result)
        value = None
        try:
            async with LeakGuard():
                with allow_clean_exit():
                    value = as_json(await _call(result))
        except BaseException as error:
            if not isinstance(decisive(error), RetryAfter):
                await task_finished.asend_robust(sender, task_result=_failed(result, error))
            raise
        await task_finished.asend_robust(sender, task_result=_succeeded(result, value))
        return value

    return execute


def _run_of(task: Task[..., Any]) -> int | None:
    """`sched call` makes no run. Nor does a workflow that is called as a plain function, maybe by a job."""
    return context().run_id if context().job == task.module_path else None


def _unrecorded(task: Task[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> TaskResult[..., Any]:
    kwargs.pop(LABEL, None)
    result = new_result(task, "", args, kwargs, task.backend)
    amend(result, status=TaskResultStatus.RUNNING, started_at=timezone.now(), worker_ids=["sched call"])
    return result


def _call(result: TaskResult[..., Any]) -> Any:
    first = [TaskContext(task_result=result)] if result.task.takes_context else []
    return result.task.func(*first, *result.args, **result.kwargs)


def _succeeded(result: TaskResult[..., Any], value: Any) -> TaskResult[..., Any]:
    amend(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
    return result


def _failed(result: TaskResult[..., Any], error: BaseException) -> TaskResult[..., Any]:
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    result.errors.append(TaskError(exception_class_path=path, traceback="".join(format_exception(error))))
    amend(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
    return result
