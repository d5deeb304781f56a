"""A pool's workers: starts, watches and replaces them. It imports no job code."""

import errno
import logging
import signal
from collections.abc import Callable
from functools import partial
from itertools import count

from msgspec.structs import replace

from sched_protocol.pool import messages
from sched_protocol.pool.messages import Fact
from sched_worker.config import CRONTAB_QUEUE, Code, PoolConfig
from sched_worker.crontab.copies import with_crontab_copies
from sched_worker.messages import Account, Allow, Booted, Done, Kept, Spent, StuckAt, Took, Upward
from sched_worker.pool.lease import Lease
from sched_worker.system.reactor import Loop, Timer

from .handle import Member, Seat
from .process import WorkerProcess, describe_exit
from .socket import Switchboard

_RESPAWN_SECONDS = 0.005  # the dead worker's run goes first
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 15.0
_KILLED_BOOTS = 5
"""A booting worker that is killed from outside gets this many tries before its code is blamed."""
_MEASURE_SECONDS = 1.0

log = logging.getLogger("sched")


class Crew:
    """Workers come in generations. A new one goes on duty only once all of it has booted."""

    def __init__(
        self,
        config: PoolConfig,
        loop: Loop,
        folder: str,
        pool: str,
        source: str,
        tell: Callable[[Fact], None],
        lease: Lease | None,
    ) -> None:
        self._config, self._loop, self._folder, self._pool = config, loop, folder, pool
        self._source, self._tell, self._lease = source, tell, lease
        self.failure: str | None = None
        """Why the first generation could not boot."""
        self.stopping = False
        self.spent_files: tuple[str, ...] = ()
        """Of dead workers. They may go once what they hold is committed."""
        self._switchboard = Switchboard(loop, folder, self._hear)
        self._members: dict[int, Member] = {}
        self._marks, self._generations = count(1), count(1)
        self._codes: dict[int, Code] = {}
        """Of the serving and the booting generation."""
        self._serving: int | None = None
        self._booting: int | None = None
        self._awaited = 0
        """The size of the booting generation."""
        self._defined: messages.Defined | None = None
        self._boot_error: str | None = None
        self._measuring: Timer | None = None
        self._admits_results = True
        self._awaiting_allowance: dict[int, Member] = {}
        self.reload()

    @property
    def is_serving(self) -> bool:
        return self._serving is not None

    @property
    def is_busy(self) -> bool:
        return any(member.custody.held for member in self._members.values())

    @property
    def held(self) -> int:
        return sum(len(member.custody.held) for member in self._members.values())

    @property
    def is_empty(self) -> bool:
        return not self._members

    def roll_call(self) -> list[Fact]:
        members = self._members.values()
        attempts = {m.process.id: [(t.run, t.attempt) for t in m.custody.held.values()] for m in members}
        sharing = tuple(m.process.id for m in members if m.custody.shared)
        return [
            *([self._defined] if self._defined else []),
            *([messages.BootTrouble(self._boot_error)] if self._boot_error else []),
            *(fact for member in members for fact in member.roll_call()),
            messages.Holding(attempts, sharing, tuple(m.process.id for m in members if m.is_unconfirmed)),
        ]

    def carry_out(self, order: messages.Execute | messages.Cancel) -> None:
        if (member := self._member(order.worker)) is None:
            return
        if isinstance(order, messages.Cancel):
            member.custody.halt(order.run, order.attempt, "cancelled")
        else:
            member.execute(order)
            self._measure_soon()
            if self._config.max_runs and order.shared:
                self._recycle_if_worn_out(member)

    def admit_results(self, admits: bool) -> None:
        """Say whether workers that have used up their allowance for results may have a new one."""
        self._admits_results = admits
        while admits and self._awaiting_allowance:
            self._awaiting_allowance.popitem()[1].process.control(Allow())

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
        seats = self._seats(generation)
        self._awaited = len(seats)
        for seat in seats:
            self._spawn(seat)
        self._promote_if_booted()

    def stop(self) -> None:
        """Let the workers finish what they are executing, and exit."""
        self.stopping, self._serving, self._booting = True, None, None
        for member in self._members.values():
            member.drain()

    def interrupt(self, because: str) -> None:
        """Kill the workers that hold runs. No run is charged."""
        for member in self._members.values():
            if member.custody.held:
                member.custody.kill(because)

    def kill(self, because: str) -> None:
        for member in self._members.values():
            member.custody.kill(because)

    def close(self) -> None:
        self._switchboard.close()

    def _member(self, worker: str) -> Member | None:
        return self._members.get(int(worker.partition("@")[0]))

    def _seats(self, generation: int) -> list[Seat]:
        config = self._config
        dedicated = ({CRONTAB_QUEUE: 1} if config.code.crontabs else {}) | config.dedicated
        general = Seat(generation, None if config.queues is None else list(config.queues), list(dedicated))
        own = [Seat(generation, [queue], []) for queue, workers in dedicated.items() for _ in range(workers)]
        return [general] * config.workers + own

    def _spawn(self, seat: Seat) -> None:
        if seat.generation not in (self._serving, self._booting):
            return
        config = replace(self._config, code=self._codes[seat.generation])
        mark = f"{self._pool}-{next(self._marks)}"
        try:
            process = WorkerProcess(config, self._loop, self._folder, self._pool, mark)
        except OSError as error:
            # On a full disk the process must stay up, so that runs can be deleted to make room.
            waits_for_room = error.errno in (errno.ENOSPC, errno.EDQUOT) and not self._serving
            (self._retry_boot if waits_for_room else self._fail_boot)(seat, f"cannot start a worker: {error}")
            return
        member = Member(seat, process, self._config, self._loop, self._switchboard, self._tell)
        self._members[process.pid] = member
        self._loop.on_exit(process.pid, partial(self._bury, member))

    def _hear(self, pid: int, message: Upward) -> None:
        if (member := self._members.get(pid)) is None:
            return
        match message:
            case Done():
                member.finish(message.outcomes)
                self._recycle_if_worn_out(member)
            case Booted():
                self._welcome(member, message)
            case StuckAt():
                member.custody.halts.note_stack(message.run, message.stack)
            case Took():
                member.confirm()
            case Spent():
                self._awaiting_allowance[pid] = member
                self.admit_results(self._admits_results)
            case Kept():
                member.custody.halts.spare(message.run)
            case Account():
                member.check_account(message)
            case _:
                self._tell(message)

    def _welcome(self, member: Member, booted: Booted) -> None:
        member.booted = booted
        if self._lease:
            self._lease.warden.watch(member.process.pid, member.process.mark)
        self._measure_soon()
        if member.seat.generation == self._booting:
            self._promote_if_booted()
        elif not member.draining:
            member.put_on_duty()
            self._set_boot_error(None)

    def _promote_if_booted(self) -> None:
        newcomers = [m for m in self._members.values() if m.seat.generation == self._booting and m.booted]
        if self._booting is None or len(newcomers) < self._awaited:
            return
        program = newcomers[0].booted if newcomers else None
        self._defined = (
            messages.Defined(self._source, program.jobs) if program else messages.Defined(None, [])
        )
        self._tell(self._defined)
        for notice in program.notices if program else ():
            log.warning("%s", notice)
        for member in newcomers:
            member.put_on_duty()
        retiring, self._serving, self._booting = self._serving, self._booting, None
        self._drain(retiring)
        self._set_boot_error(None)
        if retiring:
            self._tell(messages.Reloaded(None))

    def _recycle_if_worn_out(self, member: Member) -> None:
        if not member.draining and member.is_worn_out():
            log.debug("Recycling worker %d.", member.process.pid)
            member.drain()
            self._spawn(member.seat._replace(failed_boots=0))

    def _bury(self, member: Member, code: int) -> None:
        self._switchboard.flush(len(self._members))
        if self._lease:
            self._lease.check()  # its warden may have killed the worker, and then no run is to blame
        process, seat, fate = member.process, member.seat, describe_exit(code)
        del self._members[process.pid]
        self._awaiting_allowance.pop(process.pid, None)
        member.bury(fate)
        if self._lease:
            self._lease.warden.forget(process.pid)
        self.spent_files += process.files
        if member.draining:
            return
        if member.booted:
            log.warning("Worker %d %s. Starting another.", process.pid, fate)
            self._loop.after(_RESPAWN_SECONDS, partial(self._spawn, seat._replace(failed_boots=0)))
        elif code == -signal.SIGKILL and seat.failed_boots < _KILLED_BOOTS:
            self._spawn(seat._replace(failed_boots=seat.failed_boots + 1))
        else:
            last_words = process.last_words()
            told = code == 1 and last_words
            self._fail_boot(seat, told or f"a worker {fate} while booting\n{last_words}".strip())

    def _fail_boot(self, seat: Seat, error: str) -> None:
        if seat.generation == self._booting:
            self._abandon_boot(error)
        else:
            self._retry_boot(seat, error)

    def _retry_boot(self, seat: Seat, error: str) -> None:
        self._set_boot_error(error)
        pause = min(_FIRST_BACKOFF * 2 ** min(seat.failed_boots, 16), _LONGEST_BACKOFF)
        self._loop.after(pause, partial(self._spawn, seat._replace(failed_boots=seat.failed_boots + 1)))

    def _abandon_boot(self, error: str) -> None:
        self._drain(self._booting)
        self._booting = None
        if self._serving:
            self._tell(messages.Reloaded(error))
        else:
            self.failure = error

    def _drain(self, generation: int | None) -> None:
        for member in self._members.values():
            if member.seat.generation == generation:
                member.drain()

    def _set_boot_error(self, error: str | None) -> None:
        if error != self._boot_error:
            self._boot_error = error
            self._tell(messages.BootTrouble(error))

    def _measure_soon(self) -> None:
        self._measuring = self._measuring or self._loop.after(_MEASURE_SECONDS, self._measure)

    def _measure(self) -> None:
        self._measuring = None
        for member in self._members.values():
            member.inspect()
        if self.is_busy:
            self._measure_soon()
