"""Workflows are rehearsed in a process of their own, as the user's code may print, hang or exit."""

import logging
import os
import signal
import time
from collections.abc import Sequence
from multiprocessing import get_context
from multiprocessing.connection import Connection, Pipe
from multiprocessing.process import BaseProcess

from sched_jobs.client import enqueue_hooks
from sched_protocol.limits import MIB
from sched_protocol.requests import LoggedRun
from sched_worker.discovery import Program

from .verdicts import Verdict, verdict_on

DIED = "died"
"""This is the kind of a verdict on a replay that has hung or exited."""
_PATIENCE = 10.0
"""A replay gets so many seconds, and as many again for each MiB of its log."""
_LEAST_PATIENCE = 1.0


class Surroundings:
    """These are the working directory and the variables as they are now. An import may change both."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._variables = dict(os.environ)

    def restore(self) -> None:
        os.chdir(self._folder)
        os.environ.clear()
        os.environ.update(self._variables)
        time.tzset()


class Replayer:
    """`begin` gives it runs, and `next_verdict` then gives their verdicts in order."""

    def __init__(self, program: Program) -> None:
        """Make it just after the imports, as replays get the variables and the folder that those leave."""
        self._program = program
        self._surroundings = Surroundings()
        self._child: tuple[BaseProcess, Connection] | None = None

    def begin(self, runs: Sequence[LoggedRun]) -> None:
        if self._child is None:
            ours, theirs = Pipe()
            process = get_context("fork").Process(target=self._serve, args=(theirs, ours))
            process.start()
            theirs.close()
            self._child = process, ours
        self._child[1].send(runs)

    def next_verdict(self) -> Verdict:
        """After one of the kind DIED, the other runs must be begun again."""
        assert self._child
        process, connection = self._child
        try:
            return Verdict(*connection.recv())
        except (EOFError, ConnectionError):
            process.join(_PATIENCE)
            self.close()
        if process.exitcode == -signal.SIGALRM:
            return Verdict("breaks", "its replay hangs, and was stopped", DIED)
        code = process.exitcode or 0
        ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        return Verdict("breaks", f"its replay ends the process, with {ending}", DIED)

    def close(self) -> None:
        if self._child:
            process, connection = self._child
            connection.close()
            process.kill()
            process.join()
            self._child = None

    def _serve(self, connection: Connection, parents_end: Connection) -> None:
        parents_end.close()
        self._isolate()
        while True:
            for logged in connection.recv():
                job = self._program.find(logged.job)
                assert job
                patience = _PATIENCE * (1 + len(logged.log) / MIB)
                patience = max(min(patience, job.spec.timeout or patience), _LEAST_PATIENCE)
                # The alarm has no handler, so it also ends a hang in C code.
                signal.setitimer(signal.ITIMER_REAL, patience)
                verdict = verdict_on(job, logged, self._program.find)
                signal.setitimer(signal.ITIMER_REAL, 0)
                connection.send(tuple(verdict))

    def _isolate(self) -> None:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in 0, 1, 2:
            os.dup2(nowhere, descriptor)
        logging.disable()
        enqueue_hooks.hooks.clear()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._surroundings.restore()
