"""These are the parts of a process's state that functions change, each with a way to put it back."""

import gc
import locale
import logging
import os
import random
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from sched_worker.messages import STACK_SIGNAL

from .logging_set_up import save_loggers

Undo = Callable[[], object]


class Setting(NamedTuple):
    """This is a piece of the process's state, with the functions that change it."""

    name: str
    owner: Any
    setters: tuple[str, ...]
    save: Callable[[Any], Undo | None]
    """It is given the `part`, and its result raises if the change cannot be undone."""
    part: Callable[..., Hashable] = lambda *_, **__: None
    """Which part a call changes, such as a variable's name."""
    stays_after_import: bool = True
    """A module that a job imports sets up only once, so later jobs need what it has set."""


def _first(part: Hashable = None, *_: Any, **__: Any) -> Hashable:
    return part


def cannot_undo(_: None) -> Undo:
    def undo() -> None:
        raise PermissionError

    return undo


def _save_variable(name: Any) -> Undo:
    value = os.environ.get(name := os.fsdecode(name))

    def undo() -> None:
        os.environ[name] = value or ""  # os.putenv may have set it, unknown to os.environ.
        if value is None:
            del os.environ[name]
        if name == "TZ":
            time.tzset()

    return undo


def _save_umask(_: None) -> Undo:
    os.umask(mask := os.umask(0o077))
    return partial(os.umask, mask)


def _save_handler(number: int) -> Undo:
    # Python cannot put back a handler that was installed from C, and raises for None.
    handler = None if number == STACK_SIGNAL else signal.getsignal(number)
    is_ignored = threading.current_thread() is not threading.main_thread()  # The call is about to raise.
    return (lambda: None) if is_ignored else partial(signal.signal, number, handler)


def _save_descriptor(number: int | None) -> Undo | None:
    if number is None:
        return None
    copy = os.dup(number)

    def undo() -> None:
        os.dup2(copy, number)
        os.close(copy)

    return undo


def _save_privileges(_: None) -> Undo:
    def read() -> tuple[Any, ...]:
        ids = os.getuid(), os.geteuid(), os.getgid(), os.getegid(), os.getgroups()
        return ids, os.getpriority(os.PRIO_PROCESS, 0), os.stat("/").st_ino

    def undo() -> None:
        if read() != usual:
            raise PermissionError

    usual = read()
    return undo


_PRIVILEGE_SETTERS = (
    *("setuid", "seteuid", "setreuid", "setresuid", "setgid", "setegid", "setregid", "setresgid"),
    *("setgroups", "initgroups", "nice", "setpriority", "chroot"),
)
SETTINGS = [
    Setting(
        "the working directory",
        os,
        ("chdir", "fchdir"),
        lambda _: partial(os.chdir, os.getcwd()),
        stays_after_import=False,
    ),
    Setting(
        "a standard descriptor",
        os,
        ("dup2",),
        _save_descriptor,
        part=lambda fd, fd2, *_, **__: fd2 if fd2 in (0, 1, 2) else None,
        stays_after_import=False,
    ),
    Setting("the user, priority or root", os, _PRIVILEGE_SETTERS, _save_privileges, stays_after_import=False),
    Setting("the environment", os, ("putenv", "unsetenv"), _save_variable, part=_first),
    Setting("the umask", os, ("umask",), _save_umask),
    Setting(
        "the processors",
        os,
        ("sched_setaffinity",),
        lambda _: partial(os.sched_setaffinity, 0, os.sched_getaffinity(0)),
    ),
    Setting("a signal's handler", signal, ("signal",), _save_handler, part=_first),
    Setting(
        "the blocked signals",
        signal,
        ("pthread_sigmask",),
        lambda _: partial(
            signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, ())
        ),
        part=lambda *_: threading.get_ident(),
    ),
    Setting(
        "a timer",
        signal,
        ("alarm", "setitimer"),
        lambda which: partial(signal.setitimer, which, *signal.getitimer(which)),
        part=lambda which, *more: which if more else signal.ITIMER_REAL,
    ),
    Setting(
        "a resource limit",
        resource,
        ("setrlimit",),
        lambda which: partial(resource.setrlimit, which, resource.getrlimit(which)),
        part=_first,
    ),
    Setting(
        "the locale",
        locale,
        ("setlocale",),
        lambda is_set: (
            partial(locale.setlocale, locale.LC_ALL, locale.setlocale(locale.LC_ALL)) if is_set else None
        ),
        part=lambda category, locale=None: locale is not None,
    ),
    Setting(
        "the sockets' timeout",
        socket,
        ("setdefaulttimeout",),
        lambda _: partial(socket.setdefaulttimeout, socket.getdefaulttimeout()),
    ),
    Setting(
        "the recursion limit",
        sys,
        ("setrecursionlimit",),
        lambda _: partial(sys.setrecursionlimit, sys.getrecursionlimit()),
    ),
    Setting(
        "the collector", gc, ("disable", "enable"), lambda _: gc.enable if gc.isenabled() else gc.disable
    ),
    Setting(
        "logging", logging, ("disable",), lambda _: partial(logging.disable, logging.root.manager.disable)
    ),
    Setting(
        "the random seed", random, ("seed", "setstate"), lambda _: partial(random.setstate, random.getstate())
    ),
]
OF_MODULES: dict[str, Callable[[Any], Setting]] = {
    "logging.config": lambda module: Setting(
        "the logging set-up", module, ("dictConfig", "fileConfig"), save_loggers
    ),
    "numpy.random": lambda module: Setting(
        "NumPy's seed", module, ("seed", "set_state"), lambda _: partial(module.set_state, module.get_state())
    ),
}
"""These apply once their modules have been imported."""
