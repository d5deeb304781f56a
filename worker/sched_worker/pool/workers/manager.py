"""The worker manager holds a pool's live workers, and brings each its commands, messages and exit."""

import logging
import os
from collections.abc import Callable
from functools import partial
from itertools import count

from sched_protocol.pool.messages import Cancel, PoolEvent, ReportLost, WorkerCommand, WorkerStarted, pid_of
from sched_protocol.text import one_line
from sched_worker.config import Code, PoolConfig
from sched_worker.messages import (
    AllowanceSpent,
    Booted,
    FromWorker,
    RenewAllowance,
    Role,
    RunsDone,
    SourcesLoaded,
    Spoiled,
)
from sched_worker.pool.accounting.handle import WorkerHandle, snapshot_of
from sched_worker.pool.accounting.ports import Emit
from sched_worker.pool.lease import Lease
from sched_worker.system.process_tree import describe_exit
from sched_worker.system.reactor import Reactor, Timer

from .files import WorkerFiles
from .generations import Generations, WorkerSpec
from .launcher import Launcher
from .process import WorkerProcess
from .socket import WorkerSocket
from .source_watch import SourceWatch
from .subprocess_launcher import SubprocessLauncher

_INSPECT_SECONDS = 1.0

log = logging.getLogger("sched")


class WorkerManager:
    def __init__(
        self,
        config: PoolConfig,
        reactor: Reactor,
        *,
        folder: str,
        pool: str,
        code_id: str,
        lease: Lease | None,
        emit: Emit,
        discard: Callable[[WorkerFiles], None],
    ) -> None:
        """`discard` is given a dead worker's files, after the last event about it."""
        self._config = config
        self._reactor = reactor
        self._folder = folder
        self._pool = pool
        self._lease = lease
        self._emit = emit
        self._discard = discard
        self.stopping = False
        self._generations = Generations(
            config, reactor, code_id, emit, self._new_launcher, self._start_worker
        )
        self._socket = WorkerSocket(reactor, folder, self._on_message)
        self._handles: dict[int, WorkerHandle] = {}
        self._marks: dict[int, str] = {}
        self._numbers = count(1)
        self._inspection: Timer | None = None
        self._admits_results = True
        self._awaiting_allowance: dict[int, WorkerHandle] = {}
        self._source_watch = None
        if config.watch:
            self._source_watch = SourceWatch(
                reactor, config.code, lambda: self._generations.boots, self._on_change
            )

    @property
    def failure(self) -> str | None:
        return self._generations.failure

    @property
    def is_serving(self) -> bool:
        return self._generations.serving is not None

    @property
    def is_busy(self) -> bool:
        return any(handle.assignments.held for handle in self._handles.values())

    @property
    def held(self) -> int:
        return sum(len(handle.assignments.held) for handle in self._handles.values())

    @property
    def is_empty(self) -> bool:
        return not self._handles

    def snapshot(self) -> list[PoolEvent]:
        return self._generations.snapshot() + snapshot_of(self._handles.values())

    def apply(self, command: WorkerCommand) -> None:
        if (handle := self._handles.get(pid_of(command.worker))) is None:
            return
        if isinstance(command, Cancel):
            handle.assignments.cancel(command.run, command.attempt)
        elif isinstance(command, ReportLost):
            handle.port.send(command)
        else:
            handle.execute(command)
            self._inspect_soon()
            if self._config.max_runs and handle.needs_recycling():
                self._generations.recycle(handle)

    def admit_results(self, admits: bool) -> None:
        """Say whether workers that have used up their allowance for results may have a new one."""
        self._admits_results = admits
        while admits and self._awaiting_allowance:
            _, handle = self._awaiting_allowance.popitem()
            handle.port.control(RenewAllowance())

    def reload(self) -> None:
        if not self.stopping:
            self._generations.reload()

    def stop(self) -> None:
        """Let the workers finish what they are executing, and exit."""
        self.stopping = True
        self._generations.stop()

    def interrupt(self, because: str) -> None:
        """Kill the workers that hold runs. No run is charged."""
        for handle in self._handles.values():
            if handle.assignments.held:
                handle.assignments.kill(because)

    def kill(self, because: str) -> None:
        for handle in self._handles.values():
            handle.assignments.kill(because)

    def close(self) -> None:
        self._socket.close()
        if self._source_watch:
            self._source_watch.close()

    def _on_change(self, path: str) -> None:
        log.info("Reloading, as %s has changed.", one_line(os.path.relpath(path)))
        self.reload()

    def _on_sources(self, paths: list[str], loaded_after: float) -> None:
        assert self._source_watch
        self._source_watch.add(paths, loaded_after)

    def _new_mark(self) -> str:
        """All are equally long, as a forked worker writes its own over its template's."""
        return f"{self._pool}-{next(self._numbers):010x}"

    def _new_launcher(self, code: Code) -> Launcher:
        if not self._config.preload:
            return SubprocessLauncher(self._reactor)
        from .fork_launcher import ForkLauncher

        role = Role(code, self._config.threads, None, [], self._config.watch)
        return ForkLauncher(self._reactor, role, self._folder, self._new_mark, self._on_sources)

    def _start_worker(self, spec: WorkerSpec) -> WorkerHandle:
        """Raises OSError."""
        config = self._config
        launcher = spec.generation.launcher
        process = WorkerProcess(
            self._reactor,
            launcher,
            self._socket.send,
            role=Role(spec.generation.code, config.threads, spec.queues, spec.excluded, config.watch),
            folder=self._folder,
            pool=self._pool,
            mark=self._new_mark(),
        )
        profile = WorkerStarted(
            worker=process.id,
            pid=process.pid,
            host=os.uname().nodename,
            started_at=process.started_at,
            queues=spec.queues,
            excluded=spec.excluded,
            threads=config.threads,
            async_limit=config.async_limit,
            confirms=True,
            generation=spec.generation.number,
        )
        handle = self._handles[process.pid] = WorkerHandle(
            profile, process, self._config, self._reactor, self._emit
        )
        self._marks[process.pid] = process.mark
        self._reactor.watch(process.output, handle.assignments.read_output)
        launcher.on_exit(process.pid, partial(self._on_exit, process))
        return handle

    def _on_message(self, pid: int, message: FromWorker) -> None:
        if (handle := self._handles.get(pid)) is None:
            return
        match message:
            case RunsDone():
                handle.finish(message.outcomes)
                if handle.needs_recycling():
                    self._generations.recycle(handle)
            case Booted():
                handle.booted = message
                if self._lease:
                    self._lease.watchdog.watch(pid, self._marks[pid])
                self._inspect_soon()
                self._generations.on_booted(handle)
            case AllowanceSpent():
                self._awaiting_allowance[pid] = handle
                self.admit_results(self._admits_results)
            case SourcesLoaded():
                self._on_sources(message.paths, handle.started_at)
            case _:
                handle.receive(message)
                if isinstance(message, Spoiled) and handle.needs_recycling():
                    self._generations.recycle(handle)

    def _on_exit(self, process: WorkerProcess, code: int) -> None:
        self._socket.flush(len(self._handles))
        if self._lease:
            self._lease.check()  # its watchdog may have killed the worker, and then no run is to blame
        handle = self._handles.pop(process.pid)
        del self._marks[process.pid]
        self._awaiting_allowance.pop(process.pid, None)
        self._reactor.unwatch(process.output)
        process.kill_marked()  # first, so that no run is in two places
        handle.on_exit(describe_exit(code))
        process.close()
        if self._lease:
            self._lease.watchdog.forget(process.pid)
        self._discard(process.files)
        self._generations.on_exit(handle, code)

    def _inspect_soon(self) -> None:
        self._inspection = self._inspection or self._reactor.after(_INSPECT_SECONDS, self._inspect)

    def _inspect(self) -> None:
        self._inspection = None
        for handle in self._handles.values():
            handle.inspect()
        if self.is_busy or any(handle.is_blocked for handle in self._handles.values()):
            self._inspect_soon()
