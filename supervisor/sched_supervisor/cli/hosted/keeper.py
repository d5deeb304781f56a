"""A keeper is a thread of the host. It starts a supervisor whenever none serves the state folder."""

import fcntl
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from math import inf
from threading import Event, Thread
from time import monotonic

from msgspec.structs import replace

from sched_jobs import Client, Unreachable
from sched_protocol.durations import format_duration
from sched_protocol.errors import SchedError
from sched_protocol.postgres_urls import postgres_url
from sched_supervisor.cli.options.connection import listens
from sched_supervisor.server.config import Config
from sched_supervisor.server.hosted.messages import (
    STOP,
    STOP_NOW,
    Failed,
    FolderTaken,
    HostedArgs,
    Ready,
    Report,
)
from sched_supervisor.server.startup import CannotStart
from sched_worker.system.state_folder import prepare

from .child import Child

_POLL_SECONDS = 0.25
_EAGER_POLL_SECONDS = 0.02
"""The keeper looks this often while the host waits for it, to enter or to leave."""
_STATUS_SECONDS = 1.0
_KILL_SECONDS = 2.0
"""A supervisor that is told to stop now is killed after this long."""
_FIRST_BACKOFF = 1.0
_LONGEST_BACKOFF = 30.0

log = logging.getLogger("sched.supervisor")


class Keeper:
    def __init__(self, config: Config, environment: Mapping[str, str], folder: str) -> None:
        """`config.state` is a full path, and `folder` is the supervisor's working directory."""
        self._config = config
        self._environment = environment
        self._folder = folder
        self._path = [os.path.abspath(entry) for entry in sys.path]
        self._host = os.getpid()
        self._order: bytes | None = None
        self._kill_at = inf
        self._news = Event()
        self.ready = _uncancellable()
        """It is done once a supervisor is ready, whoever started it, or else it has the CannotStart."""
        self.ended = _uncancellable()
        Thread(target=self._run, name="sched-keeper", daemon=True).start()

    @property
    def is_inherited(self) -> bool:
        """Whether this is a copy in a fork of the host, which has no say over the supervisor."""
        return os.getpid() != self._host

    def stop(self) -> None:
        """Give running jobs their grace. It does not wait."""
        self._order = STOP
        self._news.set()

    def close(self) -> None:
        """End what still runs, and wait for the supervisor's exit."""
        self._order = STOP_NOW
        self._kill_at = monotonic() + _KILL_SECONDS
        self._news.set()
        self.ended.result()

    def _run(self) -> None:
        try:
            self._keep()
        except Exception as error:
            if self.ready.done():
                raise
            self.ready.set_exception(error)
        finally:
            self.ended.set_result(None)

    def _keep(self) -> None:
        backoff = _FIRST_BACKOFF
        while self._order is None:
            try:
                self._serve_if_none_does()
            except (SchedError, CannotStart, OSError) as error:
                if not self.ready.done():
                    raise CannotStart(str(error)) from None
                log.error("The supervisor has failed. Next try in %s. %s", format_duration(backoff), error)
                self._wait(backoff)
                backoff = min(2 * backoff, _LONGEST_BACKOFF)
            else:
                backoff = _FIRST_BACKOFF
                self._wait()
        if self.ready.done():
            self._forward_rest()

    def _forward_rest(self) -> None:
        """The host may have enqueued after the last supervisor had gone. One that listens sees to that."""
        if (url := postgres_url(self._config.store or "")) and not listens(self._config.state):
            from sched_supervisor.server.forwarding import forward_rest

            forward_rest(self._config.state, url)

    def _serve_if_none_does(self) -> None:
        state = self._config.state
        if not listens(state):
            with _turn_to_start(state) as is_ours:
                if is_ours:
                    self._serve()
        elif not self.ready.done() and _is_ready(state):
            self.ready.set_result(None)

    def _serve(self) -> None:
        """Run one supervisor until it exits. Raises CannotStart if it fails."""
        # A takeover must not undo a `sched resume`.
        config = replace(self._config, paused=False) if self.ready.done() else self._config
        args = HostedArgs(config, self._host, self._path)
        with closing(Child(args, self._environment, self._folder)) as child:
            last, ending = self._follow(child)
        if self._order or isinstance(last, FolderTaken):
            return
        if isinstance(last, Failed):
            raise CannotStart(last.cause)
        if last is None:
            raise CannotStart(f"The supervisor {ending} before it was ready.")
        log.warning("The supervisor (pid %d) %s. Another takes over.", child.pid, ending)

    def _follow(self, child: Child) -> tuple[Report | None, str]:
        """Pass on the host's orders until the child exits. Return its last report, and how it ended."""
        last = sent = None
        while True:
            ending = child.ending()
            for last in child.new_reports():
                if isinstance(last, Ready) and not self.ready.done():
                    self.ready.set_result(None)
            if ending:
                return last, ending
            if (order := self._order) and order != sent:
                child.send(sent := order)
            if monotonic() >= self._kill_at:
                child.kill()
            self._wait()

    def _wait(self, seconds: float = _POLL_SECONDS) -> None:
        self._news.wait(_EAGER_POLL_SECONDS if self._order or not self.ready.done() else seconds)
        self._news.clear()
        if self.is_inherited:  # Under gevent a fork inherits even this thread, which must do nothing there.
            Event().wait()


@contextmanager
def _turn_to_start(state: str) -> Iterator[bool]:
    """One host at a time has it, which spares the others a process that would only find the folder taken.

    Unlike `flock`, this kind of lock is not inherited by a fork, so it ends with its host.
    """
    descriptor = os.open(os.path.join(prepare(state), "host.lock"), os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        is_ours = False
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        yield is_ours
    finally:
        os.close(descriptor)


def _is_ready(state: str) -> bool:
    """One that is stopping counts, as it takes requests, and its jobs must not keep a web worker waiting."""
    try:
        status = Client(state, timeout=_STATUS_SECONDS).status()
    except Unreachable:
        return False
    return status.ready or status.standby is not None


def _uncancellable() -> Future[None]:
    future = Future[None]()
    future.set_running_or_notify_cancel()
    return future
