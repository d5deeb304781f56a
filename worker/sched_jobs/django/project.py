"""A worker that has set Django up finds the project's jobs and tasks here."""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from sched_jobs.define.registry import registry

from .connections import fresh_connections, with_own_connections


def app_modules() -> list[str]:
    """Each installed app's `jobs` and `tasks`."""
    return [
        f"{app.name}.{name}"
        for app in apps.get_app_configs()
        for name in ("jobs", "tasks")
        if app.module and module_has_submodule(app.module, name)
    ]


def adopt() -> None:
    """Call this once all modules are imported."""
    if find_spec("django.tasks"):  # It came with Django 6.
        _adopt_tasks()
    if fresh_connections not in registry.hooks("around_run"):  # The `sched` fixture calls this for each test.
        registry.add_hook("around_run", fresh_connections, first=True)
        registry.add_hook("around_async", with_own_connections)


def _adopt_tasks() -> None:
    from django.tasks import Task, task_backends
    from django.tasks.exceptions import InvalidTask

    from .backend import Backend

    ours = [backend.alias for backend in task_backends.all() if isinstance(backend, Backend)]
    if ours and (urls := getattr(settings, "ROOT_URLCONF", None)):
        import_module(urls)  # This imports the tasks that views enqueue, wherever they are written.
    # A task of another backend can be sent here, with using(backend=...).
    members = [value for name in app_modules() for value in vars(sys.modules[name]).values()]
    for task in [value for value in members if issubclass(type(value), Task)]:
        for alias in ours:
            with suppress(InvalidTask):
                task.using(backend=alias)
