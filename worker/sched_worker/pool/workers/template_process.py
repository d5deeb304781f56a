"""The pool holds a template process by its pipes, and asks it for one fork at a time."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import msgspec

from sched_protocol.wire import Deframer
from sched_worker.messages import FromTemplate, Preloaded, Role, SourcesLoaded, TemplateArgs
from sched_worker.pool.accounting.output import OutputReader
from sched_worker.system.pipes import open_pipe, read_all
from sched_worker.system.process_tree import kill_marked
from sched_worker.system.reactor import Reactor

from .files import WorkerFiles
from .subprocess_launcher import SubprocessLauncher

_decode = msgspec.msgpack.Decoder(FromTemplate).decode

log = logging.getLogger("sched")


class TemplateProcess:
    def __init__(
        self,
        reactor: Reactor,
        role: Role,
        *,
        folder: str,
        mark: str,
        on_sources: Callable[[list[str], float], None],
        on_loaded: Callable[[], None],
    ) -> None:
        """Raises OSError, and then leaves nothing behind."""
        self._mark = mark
        self._on_sources = on_sources
        self._on_loaded = on_loaded
        self.files = WorkerFiles.of(folder, mark)
        self.is_loaded = False
        self.has_lost_pid = False
        """Whether it has died before its workers, so that another process may have its number by the end."""
        self.workers: set[int] = set()
        """These are the living workers that it has forked."""
        self._deframer = Deframer()
        with ExitStack() as theirs, ExitStack() as ours:
            ours.callback(self.files.remove)
            self._requests, requests = socket.socketpair()
            ours.enter_context(self._requests).setblocking(False)
            theirs.enter_context(requests)
            parent_pipe, _ = open_pipe(theirs, ours)
            self._reports, reports = open_pipe(ours, ours)
            output, its_output = open_pipe(ours, ours)
            args = TemplateArgs(role, self.files.crash_log, requests.fileno(), reports, parent_pipe)
            self.pid, self._started_at = SubprocessLauncher.launch(args, mark, its_output)
            speaker = f"template {self.pid}"
            self._output = OutputReader(partial(read_all, output), speaker, reactor, {}, lambda _: None)
            for descriptor in output, self._reports:
                os.set_blocking(descriptor, False)
                reactor.watch(descriptor, self.read)
                ours.callback(reactor.unwatch, descriptor)
            self._resources = ours.pop_all()

    def read(self) -> None:
        """Take in what it has written and reported."""
        self._output.collect((), shared=False)
        for message in map(_decode, self._deframer.feed(read_all(self._reports))):
            match message:
                case SourcesLoaded():
                    self._on_sources(message.paths, self._started_at)
                case Preloaded():
                    log.info("Process %d has preloaded the code, and forks the workers.", self.pid)
                    self.is_loaded = True
                    self._on_loaded()

    def fork(self) -> socket.socket:
        """Returns a socket to the new process, which says when it is there. Raises OSError."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.setblocking(False)
        with theirs, suppress(ConnectionError, ProcessLookupError):  # If it is dead, the socket shows that.
            socket.send_fds(self._requests, [b"\0"], [theirs.fileno()])
            os.killpg(self.pid, signal.SIGCONT)  # A new one might not find the same code on disk.
        return ours

    def close(self) -> None:
        """Kill it, and all that its imports have started."""
        kill_marked({self._mark}, () if self.has_lost_pid else {self.pid})
        self._output.collect((), shared=False)
        self._resources.close()
