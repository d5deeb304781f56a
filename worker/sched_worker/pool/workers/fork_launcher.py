"""For `--preload`, this launcher has each worker forked from a template that has imported the code.

The template forks twice, and the pool adopts the orphan. So a worker is the pool's child like any other,
and neither its life nor the report of its death depends on the template.
"""

import ctypes
import logging
import os
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from sched_worker.config import Code
from sched_worker.messages import FORK_MESSAGE_BYTES, BecomeWorker, Launched, Role, WorkerArgs
from sched_worker.system.process_tree import describe_exit, kill_trees
from sched_worker.system.reactor import Reactor, Timer

from .launcher import BootFailure
from .template_process import TemplateProcess

_FORK_SECONDS = 10.0
"""A template that has not forked by then is stuck, as in a library's hook."""
_PR_SET_CHILD_SUBREAPER = 36

_decode = msgspec.msgpack.Decoder(Launched | str).decode

log = logging.getLogger("sched")


class _Request(NamedTuple):
    on_ready: Callable[[], None]
    on_failure: Callable[[BootFailure], None]


class _Fork(NamedTuple):
    """The template has been asked for this process."""

    socket: socket.socket
    deadline: Timer


class ForkLauncher:
    def __init__(
        self,
        reactor: Reactor,
        role: Role,
        folder: str,
        new_mark: Callable[[], str],
        on_sources: Callable[[list[str], float], None],
    ) -> None:
        self._reactor = reactor
        self._new_mark = new_mark
        on_loaded = partial(reactor.soon, self._advance)
        self._start_template = partial(
            TemplateProcess, reactor, role, folder=folder, on_sources=on_sources, on_loaded=on_loaded
        )
        self._template: TemplateProcess | None = None
        self._retired: list[TemplateProcess] = []
        """Each stays until its last worker is gone, which may need a process that the imports started."""
        self._requests: deque[_Request] = deque()
        self._fork: _Fork | None = None
        self._ready: tuple[socket.socket, Launched] | None = None

    @property
    def keeps_code(self) -> bool:
        return self._template is not None and self._template.is_loaded

    def prepare(self, on_ready: Callable[[], None], on_failure: Callable[[BootFailure], None]) -> None:
        self._requests.append(_Request(on_ready, on_failure))
        self._advance()

    def launch(self, args: WorkerArgs, mark: str, output: int) -> Launched:
        assert self._ready
        connection, launched = self._ready
        # It has the code, and a crontab's copy may not fit in the message.
        message = BecomeWorker(replace(args, role=replace(args.role, code=Code())), mark)
        with suppress(ConnectionError):  # It has died, and its exit will be reported.
            socket.send_fds(connection, [msgspec.msgpack.encode(message)], [output, *args.descriptors])
        return launched

    def on_exit(self, pid: int, callback: Callable[[int], object]) -> None:
        assert self._template
        self._template.workers.add(pid)
        self._reactor.on_exit(pid, partial(self._on_worker_exit, self._template, pid, callback))

    def close(self) -> None:
        self._requests.clear()
        self._retire_template()

    def _advance(self) -> None:
        if not self._requests or self._fork:
            return
        try:
            if self._template is None:
                _adopt_orphans()
                template = self._template = self._start_template(mark=self._new_mark())
                self._reactor.on_exit(template.pid, partial(self._on_template_exit, template))
            elif self._template.is_loaded:
                connection = self._template.fork()
                self._fork = _Fork(connection, self._reactor.after(_FORK_SECONDS, self._on_stuck))
                self._reactor.watch(connection.fileno(), partial(self._on_forked, connection))
        except OSError as error:
            self._fail_requests(BootFailure(f"cannot start a worker: {error}"))

    def _on_forked(self, connection: socket.socket) -> None:
        request = self._requests.popleft()
        with connection:
            self._end_fork()
            if isinstance(answer := _answer_on(connection), Launched):
                self._ready = connection, answer
                request.on_ready()
                self._ready = None
            else:
                request.on_failure(answer)
        self._advance()

    def _end_fork(self) -> None:
        assert self._fork
        self._reactor.unwatch(self._fork.socket.fileno())
        self._fork.deadline.cancel()
        self._fork = None

    def _on_stuck(self) -> None:
        assert self._template
        kill_trees([self._template.pid])
        self._retire_template()
        self._fail_requests(BootFailure(f"the template has not forked a worker in {_FORK_SECONDS:g} s"))

    def _on_template_exit(self, template: TemplateProcess, code: int) -> None:
        template.has_lost_pid = bool(template.workers)
        if template is not self._template:
            return
        template.read()
        if template.is_loaded:
            what = f"The template, process {template.pid}, {describe_exit(code)}"
            log.warning("%s. Its workers go on, and the next one gets the code that is on disk.", what)
        failure = BootFailure.of_exit("the template", code, template.files.read_crash_log())
        self._retire_template()
        self._fail_requests(failure)

    def _on_worker_exit(
        self, template: TemplateProcess, pid: int, callback: Callable[[int], object], code: int
    ) -> None:
        callback(code)
        template.workers.remove(pid)
        self._close_unused()

    def _fail_requests(self, failure: BootFailure) -> None:
        requests = [*self._requests]
        self._requests.clear()
        for request in requests:
            request.on_failure(failure)

    def _retire_template(self) -> None:
        if fork := self._fork:
            self._end_fork()
            fork.socket.close()
        if self._template:
            self._retired.append(self._template)
            self._template = None
            self._close_unused()

    def _close_unused(self) -> None:
        for template in [each for each in self._retired if not each.workers]:
            self._retired.remove(template)
            template.close()


def _answer_on(connection: socket.socket) -> Launched | BootFailure:
    with suppress(ConnectionError, ProcessLookupError):
        if data := connection.recv(FORK_MESSAGE_BYTES):
            answer: Launched | str = _decode(data)
            if isinstance(answer, str):
                return BootFailure(answer)
            os.kill(answer.pid, 0)  # If it has been reaped already, no exit would be reported.
            return answer
    return BootFailure("a worker died as it was forked", is_killed=True)


def _adopt_orphans() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0):
        raise OSError(ctypes.get_errno(), "this system does not let --preload adopt forked workers")
