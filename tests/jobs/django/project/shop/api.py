"""The project is run on Django 6, and on Django 5.2 with the backport."""

from importlib import import_module

from django.conf import settings

_tasks = import_module(settings.TASKS_PACKAGE)
_exceptions = import_module(".exceptions", settings.TASKS_PACKAGE)
_signals = import_module(".signals", settings.TASKS_PACKAGE)

task = _tasks.task
default_task_backend = _tasks.default_task_backend
TaskResultDoesNotExist = _exceptions.TaskResultDoesNotExist
TaskResultMismatch = _exceptions.TaskResultMismatch
task_enqueued = _signals.task_enqueued
task_started = _signals.task_started
task_finished = _signals.task_finished
