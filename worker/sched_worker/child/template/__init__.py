"""For `--preload`, a template process imports the user's code once, and forks the workers from itself."""

import gc
import os
import select
import socket
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from os import _exit, fork, waitpid  # gevent would replace these with functions that need its loop.
from socket import socket as Socket

import msgspec
from msgspec.structs import replace

from sched_protocol.wire import frame
from sched_worker import messages
from sched_worker.child.main import Worker
from sched_worker.config import BootError
from sched_worker.system.pipes import kill_group_when_closed

from .buffers import flush_buffers
from .inheritance import Inheritance
from .mark import Mark

_encode = msgspec.msgpack.encode
_MOST_DESCRIPTORS = 16


class Template:
    def __init__(self, args: messages.TemplateArgs) -> None:
        self._args = args
        for descriptor in args.descriptors:
            os.set_inheritable(descriptor, False)
        self._requests = Socket(fileno=args.requests)
        self._mark = Mark()
        self._worker = Worker(args.crash_log)

    def serve(self) -> int:
        """Each worker returns from here too, when it has served."""
        kill_group_when_closed(self._args.parent_pipe, os.getpid())
        if select.select([self._args.parent_pipe], [], [], 0)[0]:  # The pool has died before that.
            return 0
        inheritance = self._load()
        with self._fork_workers() as connection:
            args = self._become_worker(connection, inheritance)
        return self._worker.serve(args)

    def _fork_workers(self) -> Socket:
        """Returns only in a fork, with the request that it is to answer.

        A spare is forked ahead of each request, as that is the slowest part of replacing a worker.
        """
        while True:
            reading, writing = os.pipe()
            if self._fork_orphan(on_error=lambda _: None):
                os.close(reading)
                connection = self._next_request()
                with suppress(BrokenPipeError):  # The template has died.
                    os.write(writing, b"\0")
                os.close(writing)
                return connection
            os.close(writing)
            was_used = os.read(reading, 1)
            os.close(reading)
            if not was_used:  # The next fork may fail too, so it waits until there is someone to tell.
                connection = self._next_request()
                if self._fork_orphan(on_error=partial(_send_error, connection)):
                    return connection
                connection.close()

    def _next_request(self) -> Socket:
        if not (descriptors := socket.recv_fds(self._requests, 1, 1)[1]):
            _exit(0)
        connection = Socket(fileno=descriptors[0])
        connection.setblocking(True)  # An import may have set a default timeout.
        return connection

    def _fork_orphan(self, on_error: Callable[[OSError], None]) -> bool:
        """Returns True in a new process, whose parent exits so that the pool adopts it."""
        if (parent := _fork(on_error)) == 0:
            self._forked_at = time.time()
            if _fork(on_error) == 0:
                return True
            _exit(0)
        if parent:
            with suppress(ChildProcessError):  # An import has had SIGCHLD ignored.
                waitpid(parent, 0)
        return False

    def _load(self) -> Inheritance:
        role = self._args.role
        inheritance = Inheritance()
        try:
            with inheritance.of_imports():
                self._worker.load(role)
        except BootError as error:
            self._worker.note_boot_error(error)
            self._report_sources(error)
            flush_buffers()
            _exit(1)  # A thread that was refused could keep it from exiting.
        self._report_sources()
        self._mark.follow_copies()
        gc.freeze()  # Else each worker's collector would write to every object, and so copy its page.
        self._report(messages.Preloaded())
        return inheritance

    def _report_sources(self, error: BootError | None = None) -> None:
        if self._args.role.reports_sources:
            self._report(messages.SourcesLoaded(self._worker.sources.new(error)))

    def _report(self, message: messages.FromTemplate) -> None:
        with open(self._args.reports, "wb", closefd=False) as pipe:
            pipe.write(frame(_encode(message)))

    def _become_worker(self, connection: Socket, inheritance: Inheritance) -> messages.WorkerArgs:
        os.setsid()
        self._requests.close()
        os.close(self._args.reports)
        os.close(self._args.parent_pipe)
        data = b""
        with suppress(ConnectionError):
            connection.send(_encode(messages.Launched(os.getpid(), self._forked_at)))
            data, descriptors, *_ = socket.recv_fds(
                connection, messages.FORK_MESSAGE_BYTES, _MOST_DESCRIPTORS
            )
        if not data:  # The pool has died, or has no more use for it.
            _exit(0)
        args, mark = msgspec.msgpack.decode(data, type=messages.BecomeWorker)
        output, tickets, control, parent_pipe, reading_end = descriptors
        self._mark.change_to(mark)
        self._worker.after_fork(args.crash_log)
        inheritance.take_over(output)
        return replace(args, tickets=tickets, control=control, parent_pipe=parent_pipe, output=reading_end)


def _fork(on_error: Callable[[OSError], None]) -> int | None:
    try:
        # Python warns of any other thread, and those that are left are known to be safe.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return fork()
    except OSError as error:
        on_error(error)
        return None


def _send_error(connection: Socket, error: OSError) -> None:
    with suppress(ConnectionError):
        connection.send(_encode(f"cannot fork a worker: {error}"))
