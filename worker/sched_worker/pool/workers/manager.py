"""A pool's workers: starts, watches and replaces them. It imports no job code."""

import errno
import logging
import signal
from collections.abc import Callable
from functools import partial
from itertools import count

from msgspec.structs import replace

from sched_protocol.pool import messages
from sched_protocol.pool.messages import PoolEvent
from sched_worker.config import CRONTAB_QUEUE, Code, PoolConfig
from sched_worker.crontab.copies import with_crontab_copies
from sched_worker.messages import (
    AllowanceSpent,
    AuditReply,
    Booted,
    FromWorker,
    HaltedAt,
    OutcomeHeld,
    RenewAllowance,
    RunsDone,
    StartConfirmed,
)
from sched_worker.pool.accounting.handle import WorkerHandle, WorkerSpec
from sched_worker.pool.lease import Lease
from sched_worker.system.reactor import Reactor, Timer

from .process import WorkerProcess, describe_exit
from .socket import WorkerSocket

_RESPAWN_SECONDS = 0.005  # the dead worker's run goes first
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 15.0
_KILLED_BOOTS = 5
"""A booting worker that is killed from outside gets this many tries before its code is blamed."""
_MEASURE_SECONDS = 1.0

log = logging.getLogger("sched")


class WorkerManager:
    """Workers come in generations. A new one goes on duty only once all of it has booted."""

    def __init__(
        self,
        config: PoolConfig,
        reactor: Reactor,
        folder: str,
        pool: str,
        code_id: str,
        tell: Callable[[PoolEvent], None],
        lease: Lease | None,
    ) -> None:
        self._config = config
        self._reactor = reactor
        self._folder = folder
        self._pool = pool
        self._code_id = code_id
        self._tell = tell
        self._lease = lease
        self.failure: str | None = None
        """Why the first generation could not boot."""
        self.stopping = False
        self.spent_files: tuple[str, ...] = ()
        """Of dead workers. They may go once what they hold is committed."""
        self._socket = WorkerSocket(reactor, folder, self._hear)
        self._handles: dict[int, WorkerHandle] = {}
        self._marks = count(1)
        self._generations = count(1)
        self._codes: dict[int, Code] = {}
        """Of the serving and the booting generation."""
        self._serving: int | None = None
        self._booting: int | None = None
        self._awaited = 0
        """The size of the booting generation."""
        self._defined: messages.JobsDefined | None = None
        self._boot_error: str | None = None
        self._measuring: Timer | None = None
        self._admits_results = True
        self._awaiting_allowance: dict[int, WorkerHandle] = {}

    @property
    def is_serving(self) -> bool:
        return self._serving is not None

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
        handles = self._handles.values()
        attempts = {m.process.id: [(t.run, t.attempt) for t in m.assignments.held.values()] for m in handles}
        sharing = tuple(m.process.id for m in handles if m.assignments.shared)
        return [
            *([self._defined] if self._defined else []),
            *([messages.BootStatus(self._boot_error)] if self._boot_error else []),
            *(event for handle in handles for event in handle.snapshot()),
            messages.PoolSnapshot(
                attempts, sharing, tuple(m.process.id for m in handles if m.is_unconfirmed)
            ),
        ]

    def apply(self, command: messages.Execute | messages.Cancel) -> None:
        if (handle := self._handle(command.worker)) is None:
            return
        if isinstance(command, messages.Cancel):
            handle.assignments.halt(command.run, command.attempt, "cancelled")
        else:
            handle.execute(command)
            self._measure_soon()
            if self._config.max_runs and command.shared:
                self._recycle_if_worn_out(handle)

    def admit_results(self, admits: bool) -> None:
        """Say whether workers that have used up their allowance for results may have a new one."""
        self._admits_results = admits
        while admits and self._awaiting_allowance:
            self._awaiting_allowance.popitem()[1].process.control(RenewAllowance())

    def reload(self) -> None:
        """Boot a new generation, in place of any that is still booting."""
        if self.stopping:
            return
        self._drain(self._booting)
        generation = self._booting = next(self._generations)
        self._codes = {kept: code for kept, code in self._codes.items() if kept == self._serving}
        try:
            self._codes[generation] = with_crontab_copies(self._config.code)
        except ValueError as error:
            self._abandon_boot(str(error))
            return
        specs = self._specs(generation)
        self._awaited = len(specs)
        for spec in specs:
            self._spawn(spec)
        self._promote_if_booted()

    def stop(self) -> None:
        """Let the workers finish what they are executing, and exit."""
        self.stopping = True
        self._serving = None
        self._booting = None
        for handle in self._handles.values():
            handle.drain()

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

    def _handle(self, worker: str) -> WorkerHandle | None:
        return self._handles.get(int(worker.partition("@")[0]))

    def _specs(self, generation: int) -> list[WorkerSpec]:
        config = self._config
        dedicated = ({CRONTAB_QUEUE: 1} if config.code.crontabs else {}) | config.dedicated
        general = WorkerSpec(
            generation, None if config.queues is None else list(config.queues), list(dedicated)
        )
        own = [
            WorkerSpec(generation, [queue], [])
            for queue, workers in dedicated.items()
            for _ in range(workers)
        ]
        return [general] * config.workers + own

    def _spawn(self, spec: WorkerSpec) -> None:
        if spec.generation not in (self._serving, self._booting):
            return
        config = replace(self._config, code=self._codes[spec.generation])
        mark = f"{self._pool}-{next(self._marks)}"
        try:
            process = WorkerProcess(config, self._reactor, self._folder, self._pool, mark)
        except OSError as error:
            # On a full disk the process must stay up, so that runs can be deleted to make room.
            waits_for_room = error.errno in (errno.ENOSPC, errno.EDQUOT) and not self._serving
            (self._retry_boot if waits_for_room else self._fail_boot)(spec, f"cannot start a worker: {error}")
            return
        handle = WorkerHandle(spec, process, self._config, self._reactor, self._socket, self._tell)
        self._handles[process.pid] = handle
        self._reactor.on_exit(process.pid, partial(self._on_exit, handle))

    def _hear(self, pid: int, message: FromWorker) -> None:
        if (handle := self._handles.get(pid)) is None:
            return
        match message:
            case RunsDone():
                handle.finish(message.outcomes)
                self._recycle_if_worn_out(handle)
            case Booted():
                self._on_booted(handle, message)
            case HaltedAt():
                handle.assignments.halts.note_stack(message.run, message.stack)
            case StartConfirmed():
                handle.confirm()
            case AllowanceSpent():
                self._awaiting_allowance[pid] = handle
                self.admit_results(self._admits_results)
            case OutcomeHeld():
                handle.assignments.halts.spare(message.run)
            case AuditReply():
                handle.check_account(message)
            case _:
                self._tell(message)

    def _on_booted(self, handle: WorkerHandle, booted: Booted) -> None:
        handle.booted = booted
        if self._lease:
            self._lease.watchdog.watch(handle.process.pid, handle.process.mark)
        self._measure_soon()
        if handle.spec.generation == self._booting:
            self._promote_if_booted()
        elif not handle.draining:
            handle.start_serving()
            self._set_boot_error(None)

    def _promote_if_booted(self) -> None:
        newcomers = [m for m in self._handles.values() if m.spec.generation == self._booting and m.booted]
        if self._booting is None or len(newcomers) < self._awaited:
            return
        program = newcomers[0].booted if newcomers else None
        self._defined = (
            messages.JobsDefined(self._code_id, program.jobs) if program else messages.JobsDefined(None, [])
        )
        self._tell(self._defined)
        for notice in program.notices if program else ():
            log.warning("%s", notice)
        for handle in newcomers:
            handle.start_serving()
        retiring = self._serving
        self._serving = self._booting
        self._booting = None
        self._drain(retiring)
        self._set_boot_error(None)
        if retiring:
            self._tell(messages.Reloaded(None))

    def _recycle_if_worn_out(self, handle: WorkerHandle) -> None:
        if not handle.draining and handle.is_worn_out():
            log.debug("Recycling worker %d.", handle.process.pid)
            handle.drain()
            self._spawn(handle.spec._replace(failed_boots=0))

    def _on_exit(self, handle: WorkerHandle, code: int) -> None:
        self._socket.flush(len(self._handles))
        if self._lease:
            self._lease.check()  # its watchdog may have killed the worker, and then no run is to blame
        process = handle.process
        spec = handle.spec
        exit_cause = describe_exit(code)
        del self._handles[process.pid]
        self._awaiting_allowance.pop(process.pid, None)
        handle.on_exit(exit_cause)
        if self._lease:
            self._lease.watchdog.forget(process.pid)
        self.spent_files += process.files
        if handle.draining:
            return
        if handle.booted:
            log.warning("Worker %d %s. Starting another.", process.pid, exit_cause)
            self._reactor.after(_RESPAWN_SECONDS, partial(self._spawn, spec._replace(failed_boots=0)))
        elif code == -signal.SIGKILL and spec.failed_boots < _KILLED_BOOTS:
            self._spawn(spec._replace(failed_boots=spec.failed_boots + 1))
        else:
            crash_log = process.crash_log()
            told = code == 1 and crash_log
            self._fail_boot(spec, told or f"a worker {exit_cause} while booting\n{crash_log}".strip())

    def _fail_boot(self, spec: WorkerSpec, error: str) -> None:
        if spec.generation == self._booting:
            self._abandon_boot(error)
        else:
            self._retry_boot(spec, error)

    def _retry_boot(self, spec: WorkerSpec, error: str) -> None:
        self._set_boot_error(error)
        pause = min(_FIRST_BACKOFF * 2 ** min(spec.failed_boots, 16), _LONGEST_BACKOFF)
        self._reactor.after(pause, partial(self._spawn, spec._replace(failed_boots=spec.failed_boots + 1)))

    def _abandon_boot(self, error: str) -> None:
        self._drain(self._booting)
        self._booting = None
        if self._serving:
            self._tell(messages.Reloaded(error))
        else:
            self.failure = error

    def _drain(self, generation: int | None) -> None:
        for handle in self._handles.values():
            if handle.spec.generation == generation:
                handle.drain()

    def _set_boot_error(self, error: str | None) -> None:
        if error != self._boot_error:
            self._boot_error = error
            self._tell(messages.BootStatus(error))

    def _measure_soon(self) -> None:
        self._measuring = self._measuring or self._reactor.after(_MEASURE_SECONDS, self._measure)

    def _measure(self) -> None:
        self._measuring = None
        for handle in self._handles.values():
            handle.inspect()
        if self.is_busy:
            self._measure_soon()
