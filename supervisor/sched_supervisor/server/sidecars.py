"""The dashboard and the alerts are sidecars: clients in child processes, so neither can delay a job."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from time import monotonic, time

import msgspec

from sched_protocol.durations import format_duration
from sched_protocol.records import Problem, to_datetime
from sched_worker.system.process_tree import describe_exit
from sched_worker.system.reactor import Reactor, Timer

from .config import Config
from .startup import CannotStart, listen_on

_RESTART_SECONDS = 2.0
_DEATHS = 3
_RECOVERED_SECONDS = 60.0
"""A sidecar keeps dying if it has done so that often, each time before it had lived this long."""
_TITLES = {"web": "dashboard", "alerts": "notifier"}

log = logging.getLogger("sched")


class Sidecar:
    """A sidecar is restarted if it dies. It exits when its input closes, so never outlives the supervisor."""

    def __init__(
        self, module: str, env: dict[str, str], *args: str, listener: socket.socket | None = None
    ) -> None:
        self._name = module
        self._env = env
        self._listener = listener
        self._command = [sys.executable, "-P", "-m", f"sched_supervisor.{module}", *args]
        self._pid: int | None = None
        self._restart: Timer | None = None
        self._started_at = 0.0
        self._deaths = 0
        self._dying_since = 0.0
        self._last_line = self._cause = ""

    def problems(self) -> Iterator[Problem]:
        if self._deaths >= _DEATHS and not (self._pid and self._has_recovered()):
            title = _TITLES[self._name]
            ago = format_duration(max(round(time() - self._dying_since), 1))
            text = (
                f"The {title} has died {self._deaths:,} times in a row, the first {ago} ago. It {self._cause}"
            )
            since = to_datetime(self._dying_since)
            yield Problem("sidecar", title, text, since=since, count=self._deaths, cause=f"It {self._cause}")

    def check(self) -> None:
        checked = subprocess.run([*self._command, "--check"], env=self._environment(), capture_output=True)
        if checked.returncode:
            raise CannotStart(checked.stderr.decode(errors="replace").strip())

    def start(self, reactor: Reactor) -> None:
        child = subprocess.Popen(
            self._command,
            env=self._environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[self._listener.fileno()] if self._listener else [],
            start_new_session=True,
        )
        child.returncode = 0  # The reactor reaps it, and Popen must not try.
        self._pid = child.pid
        self._started_at = monotonic()
        self._last_line = ""
        assert child.stdout
        output = child.stdout.fileno()

        def relay() -> None:
            if text := os.read(output, 65536).decode(errors="replace"):
                log.info("%s", text.removesuffix("\n"), extra={"speaker": self._name})
                self._last_line = text.strip().rpartition("\n")[2] or self._last_line
            else:
                reactor.unwatch(output)
                child.__exit__(None, None, None)

        def restart(code: int) -> None:
            if self._pid != child.pid:  # It was stopped.
                return
            self._pid = None
            self._note_death(code)
            log.warning("The %s process %s. Starting another.", self._name, describe_exit(code))
            self._restart = reactor.after(_RESTART_SECONDS, lambda: self.start(reactor))

        reactor.watch(output, relay)
        reactor.on_exit(child.pid, restart)

    def stop(self) -> None:
        self._deaths = 0
        if self._restart:
            self._restart.cancel()
        if self._pid:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)
            self._pid = None

    def _has_recovered(self) -> bool:
        return monotonic() - self._started_at >= _RECOVERED_SECONDS

    def _note_death(self, code: int) -> None:
        if self._has_recovered() or not self._deaths:
            self._deaths = 0
            self._dying_since = time()
        self._deaths += 1
        # Whoever may read the health need not be allowed the log, so only an exception's class is passed on.
        named = re.match(r"[\w.]+(?:Error|Exception)(?=:|$)", self._last_line) if code > 0 else None
        self._cause = f"{describe_exit(code)}{f', after a {named[0]}' if named else ''}. The log has more."

    def _environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name != "SCHED_ADDRESS"} | self._env


def alerts_of(config: Config) -> Sidecar | None:
    """Raises CannotStart."""
    if not config.notify:
        return None
    _require("notify", "apprise")
    alerts = Sidecar("alerts", {"SCHED_NOTIFY_URLS": msgspec.json.encode(config.notify).decode()})
    alerts.check()
    return alerts


def dashboard_of(config: Config) -> Sidecar | None:
    """Raises CannotStart."""
    if not config.web:
        return None
    import secrets

    _require("web", "starlette", "uvicorn", "jinja2", "prometheus_client")
    host, port = config.web
    listener = listen_on("--web", host, port)
    given = os.environ.pop("SCHED_WEB_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(24)
    link = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
    log.info("Dashboard: %s%s", link, " (with the token in SCHED_WEB_TOKEN)" if given else f"?token={token}")
    return Sidecar("web", {"SCHED_WEB_TOKEN": token}, str(listener.fileno()), host, listener=listener)


def _require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise CannotStart(
            f"--{extra} needs {missing[0]}. In a clone of sched-supervisor, run: pip install '.[{extra}]'"
        )
