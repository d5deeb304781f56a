"""A worker that has set Django up finds the project's jobs and tasks here."""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import import_string, module_has_submodule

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
    if _uses_our_backend():
        _adopt_tasks()
    if fresh_connections not in registry.hooks("around_run"):  # The `sched` fixture calls this for each test.
        registry.add_hook("around_run", fresh_connections, first=True)
        registry.add_hook("around_async", with_own_connections)


def _uses_our_backend() -> bool:
    """It is not imported to find out, as Django 5 may have no tasks, or an older backport of them."""
    if find_spec("django.tasks") or find_spec("django_tasks"):
        for params in getattr(settings, "TASKS", {}).values():
            import_string(params["BACKEND"])  # It may be a subclass.
    return f"{__package__}.backend" in sys.modules


def _adopt_tasks() -> None:
    from .backend import Backend
    from .tasks_api import InvalidTask, Task, task_backends

    ours = [backend.alias for backend in task_backends.all() if isinstance(backend, Backend)]
    if ours and (urls := getattr(settings, "ROOT_URLCONF", None)):
        import_module(urls)  # This imports the tasks that views enqueue, wherever they are written.
    # A task of another backend can be sent here, with using(backend=...).
    members = [value for name in app_modules() for value in vars(sys.modules[name]).values()]
    for task in [value for value in members if issubclass(type(value), Task)]:
        for alias in ours:
            with suppress(InvalidTask):
                task.using(backend=alias)
