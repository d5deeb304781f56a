"""Starts, watches and replaces workers, and carries out the engine's orders. It imports no job code."""

import logging
import os
import signal
from functools import partial
from itertools import count

from sched_protocol import pools
from sched_protocol.link import Orders, PoolLink, Report
from sched_protocol.pools import Fact

from .config import CRONTAB_QUEUE, PoolConfig
from .leftovers import clear_away
from .loop import Loop, Timer
from .member import Member, Seat
from .messages import Booted, Done, StuckAt, Upward
from .process import WorkerProcess, describe_exit, remove
from .switchboard import Switchboard

_RESPAWN_SECONDS = 0.005  # the dead worker's run goes first
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 15.0
_KILLED_BOOTS = 5
"""A booting worker that is killed from outside gets this many tries before its code is blamed."""
_MEASURE_SECONDS = 1.0

log = logging.getLogger("sched")


class Pool:
    """Workers come in generations. A new one goes on duty only once all of it has booted."""

    def __init__(self, config: PoolConfig, loop: Loop, folder: str, home: str, source: str) -> None:
        """`folder` must be this pool's alone. `source` names its code among that of other pools."""
        self._config, self._loop, self._folder, self._source = config, loop, folder, source
        self.name = f"{home}.{os.urandom(4).hex()}"
        self.failure: str | None = None
        """Why the first generation could not boot."""
        self.stopping = False
        os.makedirs(folder, 0o700, exist_ok=True)
        leftovers = clear_away(folder)
        self._facts: list[Fact] = [*leftovers.endings]
        self._spent_files = leftovers.files
        self._link = PoolLink(self.name, self._roll_call)
        self._switchboard = Switchboard(loop, folder, self._hear)
        self._members: dict[int, Member] = {}
        self._marks, self._generations = count(1), count(1)
        self._serving: int | None = None
        self._booting: int | None = None
        self._defined: pools.Defined | None = None
        self._boot_error: str | None = None
        self._measuring: Timer | None = None
        self.reload()

    @property
    def has_news(self) -> bool:
        return bool(self._facts) or self._link.opening

    @property
    def is_busy(self) -> bool:
        return any(member.custody.held for member in self._members.values())

    @property
    def is_empty(self) -> bool:
        return not self._members

    @property
    def is_settled(self) -> bool:
        """Whether the engine has committed all that has happened here."""
        return self._link.settled and not self._facts

    def report(self) -> Report:
        facts = self._facts.copy()
        self._facts.clear()
        return self._link.report(facts)

    def receive(self, orders: Orders) -> None:
        for order in self._link.receive(orders):
            if isinstance(order, pools.ReloadWorkers):
                self.reload()
            elif member := self._members.get(int(order.worker.partition("@")[0])):
                self._carry_out(order, member)
        if self._spent_files and self.is_settled:
            remove(self._spent_files)
            self._spent_files = ()

    def reload(self) -> None:
        """Boot a new generation, in place of any that is still booting."""
        if self.stopping:
            return
        self._drain(self._booting)
        generation = self._booting = next(self._generations)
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

    def _seats(self, generation: int) -> list[Seat]:
        config = self._config
        dedicated = ({CRONTAB_QUEUE: 1} if config.code.crontabs else {}) | config.dedicated
        general = Seat(generation, None if config.queues is None else list(config.queues), list(dedicated))
        own = [Seat(generation, [queue], []) for queue, workers in dedicated.items() for _ in range(workers)]
        return [general] * config.workers + own

    def _spawn(self, seat: Seat) -> None:
        if seat.generation not in (self._serving, self._booting):
            return
        try:
            process = WorkerProcess(self._config, self._folder, self.name, f"{self.name}-{next(self._marks)}")
        except OSError as error:
            self._fail_boot(seat, f"cannot start a worker: {error}")
            return
        member = Member(seat, process, self._config, self._loop, self._switchboard, self._facts.append)
        self._members[process.pid] = member
        self._loop.on_exit(process.pid, partial(self._bury, member))

    def _carry_out(self, order: pools.Execute | pools.Cancel, member: Member) -> None:
        if isinstance(order, pools.Cancel):
            member.custody.halt(order.run, order.attempt, "cancelled")
        else:
            member.execute(order)
            self._measure_soon()
            if self._config.max_runs and order.shared:
                self._recycle_if_worn_out(member)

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
                member.custody.note_stack(message.run, message.stack)
            case _:
                self._facts.append(message)

    def _welcome(self, member: Member, booted: Booted) -> None:
        member.booted = booted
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
        self._defined = pools.Defined(self._source, program.jobs) if program else pools.Defined(None, [])
        self._facts.append(self._defined)
        for notice in program.notices if program else ():
            log.warning("%s", notice)
        for member in newcomers:
            member.put_on_duty()
        retiring, self._serving, self._booting = self._serving, self._booting, None
        self._drain(retiring)
        self._set_boot_error(None)
        if retiring:
            self._facts.append(pools.Reloaded(None))

    def _recycle_if_worn_out(self, member: Member) -> None:
        if not member.draining and member.is_worn_out():
            log.debug("Recycling worker %d.", member.process.pid)
            member.drain()
            self._spawn(member.seat._replace(failed_boots=0))

    def _bury(self, member: Member, code: int) -> None:
        self._switchboard.drain()
        process, seat, fate = member.process, member.seat, describe_exit(code)
        del self._members[process.pid]
        member.bury(fate)
        self._spent_files += process.files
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
        if seat.generation != self._booting:
            self._set_boot_error(error)
            pause = min(_FIRST_BACKOFF * 2 ** min(seat.failed_boots, 16), _LONGEST_BACKOFF)
            self._loop.after(pause, partial(self._spawn, seat._replace(failed_boots=seat.failed_boots + 1)))
            return
        self._drain(self._booting)
        self._booting = None
        if self._serving:
            self._facts.append(pools.Reloaded(error))
        else:
            self.failure = error

    def _drain(self, generation: int | None) -> None:
        for member in self._members.values():
            if member.seat.generation == generation:
                member.drain()

    def _set_boot_error(self, error: str | None) -> None:
        if error != self._boot_error:
            self._boot_error = error
            self._facts.append(pools.BootTrouble(error))

    def _measure_soon(self) -> None:
        self._measuring = self._measuring or self._loop.after(_MEASURE_SECONDS, self._measure)

    def _measure(self) -> None:
        self._measuring = None
        for member in self._members.values():
            member.measure()
        if self.is_busy:
            self._measure_soon()

    def _roll_call(self) -> list[Fact]:
        members = self._members.values()
        attempts = {
            m.process.id: [(task.run, task.attempt) for task in m.custody.held.values()] for m in members
        }
        return [
            *([self._defined] if self._defined else []),
            *([pools.BootTrouble(self._boot_error)] if self._boot_error else []),
            *(fact for member in members for fact in member.roll_call()),
            pools.Holding(attempts, tuple(m.process.id for m in members if m.custody.shared)),
        ]
