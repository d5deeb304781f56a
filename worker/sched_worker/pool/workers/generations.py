"""Workers come in generations, one for each start or reload. One serves only once all of it has booted."""

import errno
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

from sched_protocol.pool.messages import BootStatus, JobsDefined, PoolEvent, Reloaded
from sched_worker.config import CRONTAB_QUEUE, Code, PoolConfig
from sched_worker.crontab.copies import with_crontab_copies
from sched_worker.pool.accounting.handle import WorkerHandle
from sched_worker.pool.accounting.ports import Emit
from sched_worker.system.process_tree import describe_exit
from sched_worker.system.reactor import Reactor

from .launcher import BootFailure, Launcher

_RESPAWN_SECONDS = 0.005
"""Starting an interpreter holds the pool up, so the dead worker's run goes first."""
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 15.0
_KILLED_BOOTS = 5
"""A booting worker that is killed from outside gets this many tries before its code is blamed."""
_FAILED_RELOAD = "a reload has failed on the files as they are, so one that dies cannot be replaced:"

log = logging.getLogger("sched")


@dataclass(eq=False)
class Generation:
    number: int
    code: Code
    launcher: Launcher


class WorkerSpec(NamedTuple):
    """The pool keeps one worker running for each of these."""

    generation: Generation
    queues: list[str] | None
    excluded: list[str]


class Generations:
    """Generations decide when a worker starts, serves or drains, and when a failed boot is tried again."""

    def __init__(
        self,
        config: PoolConfig,
        reactor: Reactor,
        code_id: str,
        emit: Emit,
        new_launcher: Callable[[Code], Launcher],
        start_worker: Callable[[WorkerSpec], WorkerHandle],
    ) -> None:
        self._config = config
        self._reactor = reactor
        self._code_id = code_id
        self._emit = emit
        self._new_launcher = new_launcher
        self._start_worker = start_worker
        self.failure: str | None = None
        """Why the first generation could not boot."""
        self.serving: Generation | None = None
        self._booting: Generation | None = None
        self._specs: dict[WorkerHandle, WorkerSpec] = {}
        self._failed_boots: dict[WorkerHandle, int] = {}
        """For each booting worker, how many failed in a row before it."""
        self._defined: JobsDefined | None = None
        self._boot_error: str | None = None
        self._reload_has_failed = False
        self._numbers = count(1)

    @property
    def boots(self) -> bool:
        """Whether the files on disk could be booted at the last try."""
        return self._boot_error is None and not self._reload_has_failed

    def snapshot(self) -> list[PoolEvent]:
        events: list[PoolEvent] = [self._defined] if self._defined else []
        return [*events, BootStatus(self._boot_error)] if self._boot_error else events

    def reload(self) -> None:
        """Boot a new generation, in place of any that is still booting."""
        self._retire(self._booting)
        self._booting = None
        try:
            code = with_crontab_copies(self._config.code)
        except ValueError as error:
            self._abandon_boot(str(error))
            return
        self._booting = Generation(next(self._numbers), code, self._new_launcher(code))
        for spec in self._specs_of(self._booting):
            self._spawn(spec)
        self._promote_if_booted()

    def stop(self) -> None:
        self._retire(self.serving)
        self._retire(self._booting)
        self.serving = self._booting = None

    def recycle(self, handle: WorkerHandle) -> None:
        log.debug("Recycling worker %d.", handle.port.pid)
        handle.drain()
        self._spawn(self._specs[handle])

    def on_booted(self, handle: WorkerHandle) -> None:
        if self._specs[handle].generation is self._booting:
            self._promote_if_booted()
        elif not handle.draining:
            handle.start_serving()
            self._set_boot_error(None)

    def on_exit(self, handle: WorkerHandle, code: int) -> None:
        spec = self._specs.pop(handle)
        failed_boots = self._failed_boots.pop(handle)
        if handle.draining:
            return
        if handle.booted:
            log.warning("Worker %d %s. Starting another.", handle.port.pid, describe_exit(code))
            self._reactor.after(0 if self._config.preload else _RESPAWN_SECONDS, partial(self._spawn, spec))
        else:
            self._fail_boot(
                spec, failed_boots, BootFailure.of_exit("a worker", code, handle.port.crash_log())
            )

    def _specs_of(self, generation: Generation) -> list[WorkerSpec]:
        config = self._config
        dedicated = ({CRONTAB_QUEUE: 1} if config.code.crontabs else {}) | config.dedicated
        queues = None if config.queues is None else list(config.queues)
        specs = [WorkerSpec(generation, queues, excluded=list(dedicated))] * config.workers
        for queue, workers in dedicated.items():
            specs += [WorkerSpec(generation, [queue], excluded=[])] * workers
        return specs

    def _handles_of(self, generation: Generation) -> list[WorkerHandle]:
        return [handle for handle, spec in self._specs.items() if spec.generation is generation]

    def _spawn(self, spec: WorkerSpec, failed_boots: int = 0) -> None:
        if spec.generation in (self.serving, self._booting):
            spec.generation.launcher.prepare(
                partial(self._launch, spec, failed_boots), partial(self._fail_boot, spec, failed_boots)
            )

    def _launch(self, spec: WorkerSpec, failed_boots: int) -> None:
        try:
            handle = self._start_worker(spec)
        except OSError as error:
            # On a full disk the process must stay up, so that runs can be deleted to make room.
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and not self.serving:
                self._retry_boot(spec, failed_boots, f"cannot start a worker: {error}")
            else:
                self._fail_boot(spec, failed_boots, BootFailure(f"cannot start a worker: {error}"))
        else:
            handle.may_recycle = self._boot_error is None
            self._specs[handle] = spec
            self._failed_boots[handle] = failed_boots

    def _promote_if_booted(self) -> None:
        if self._booting is None:
            return
        handles = [handle for handle in self._handles_of(self._booting) if handle.booted]
        if len(handles) < len(self._specs_of(self._booting)):
            return
        booted = handles[0].booted if handles else None
        self._defined = JobsDefined(self._code_id, booted.jobs) if booted else JobsDefined(None, [])
        self._emit(self._defined)
        for notice in booted.notices if booted else ():
            log.warning("%s", notice)
        for handle in handles:
            handle.start_serving()
        previous = self.serving
        self.serving = self._booting
        self._booting = None
        self._retire(previous)
        self._reload_has_failed = False
        self._set_boot_error(None)
        if previous:
            self._emit(Reloaded(None))

    def _fail_boot(self, spec: WorkerSpec, failed_boots: int, failure: BootFailure) -> None:
        if failure.is_killed and failed_boots < _KILLED_BOOTS:
            self._spawn(spec, failed_boots + 1)
        elif spec.generation is self._booting:
            self._abandon_boot(failure.error)
            if self.serving and not self.serving.launcher.keeps_code:
                self._set_boot_error(f"{_FAILED_RELOAD} {failure.error}")
        elif spec.generation is self.serving:
            self._retry_boot(spec, failed_boots, failure.error)

    def _retry_boot(self, spec: WorkerSpec, failed_boots: int, error: str) -> None:
        self._set_boot_error(error)
        pause = min(_FIRST_BACKOFF * 2 ** min(failed_boots, 16), _LONGEST_BACKOFF)
        self._reactor.after(pause, partial(self._spawn, spec, failed_boots + 1))

    def _abandon_boot(self, error: str) -> None:
        self._retire(self._booting)
        self._booting = None
        if self.serving:
            self._reload_has_failed = True
            self._emit(Reloaded(error))
        else:
            self.failure = error

    def _retire(self, generation: Generation | None) -> None:
        if generation:
            for handle in self._handles_of(generation):
                handle.drain()
            generation.launcher.close()

    def _set_boot_error(self, error: str | None) -> None:
        if error != self._boot_error:
            self._boot_error = error
            for handle in self._specs:
                handle.may_recycle = error is None
            self._emit(BootStatus(error))
