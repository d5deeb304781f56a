"""The bounds on what waits inside a pool and a worker."""

import os
import signal
from contextlib import suppress
from types import SimpleNamespace

import pytest

from sched_protocol.limits import MIB
from sched_protocol.pool.backlog import PORTION, Backlog
from sched_protocol.pool.messages import AttemptsEnded, EventEmitted, Outcome, OutputWritten, Task
from sched_worker.messages import HaltRun, WithdrawHalt
from sched_worker.pool.accounting.halts import Halts
from sched_worker.pool.shedding import NOTE_BYTES, OUTPUT_BYTES, Shedder
from sched_worker.pool.watchdog import LeaseWatchdog
from sched_worker.system.pipe_writer import PipeWriter
from tests.harness import is_alive, wait_until


@pytest.fixture
def halting(reactor):
    """Halts with a grace of nothing, and what they send to the worker and whom they kill it for."""
    sent, kills = [], []
    port = SimpleNamespace(control=sent.append, dump_stacks=lambda: None)
    return Halts(port, reactor, {"job": 0.0}, kills.append, lambda task: False), sent, kills


def task(run):
    return Task(run, 1, "job", b"")


def test_what_a_pipe_has_no_room_for_arrives_later_and_whole(reactor):
    reading, writing = os.pipe()
    writer, messages, received = PipeWriter(reactor, writing), [os.urandom(5000) for _ in range(100)], b""
    for message in messages:
        writer.write(message)

    while len(received) < 500_000:
        received += os.read(reading, MIB)
        reactor.wait(0)

    assert (received, writer.unsent) == (b"".join(messages), 0)
    os.close(reading)
    os.close(writing)


def test_a_frozen_watchdog_does_not_block_its_pool_and_is_killed(reactor):
    watchdog = LeaseWatchdog(reactor)
    pid = watchdog._pid
    try:
        os.kill(pid, signal.SIGSTOP)
        for number in range(100_000):
            watchdog.set_deadline(1e9 + number)
        wait_until(lambda: not is_alive(pid))
    finally:
        watchdog.close()
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def test_cancelled_timers_do_not_pile_up_behind_a_live_one(reactor):
    reactor.after(60, lambda: None)
    for _ in range(20_000):
        reactor.after(3600, lambda: None).cancel()

    assert len(reactor._timers) < 2000


def test_halts_are_sent_as_fast_as_the_worker_answers_them(halting):
    halts, sent, _ = halting
    for run in range(1000):
        halts.halt(task(run), "cancelled")
    assert [halt.run for halt in sent] == list(range(64))

    halts.note_stack(0, "stack")

    assert sent[64:] == [HaltRun(64, 1, "cancelled")]


def test_a_halt_that_came_too_late_is_withdrawn(halting):
    halts, sent, _ = halting
    halts.halt(task(1), "cancelled")

    halts.forget({1})

    assert sent == [HaltRun(1, 1, "cancelled"), WithdrawHalt(1)]


def test_a_run_whose_result_waits_in_its_worker_does_not_time_out(reactor, halting):
    halts, _, kills = halting
    for run in 1, 2:
        halts.time_out(task(run), 0)
    halts.spare(1)
    halts.halt(task(1), "cancelled")

    wait_until(lambda: reactor.wait(0.01) or kills)

    assert kills == ["its worker was killed to stop run 2"]


def test_uncommitted_output_and_events_are_shed_past_their_bounds_and_outcomes_never():
    backlog = Backlog((), PORTION)
    shedder, kept = Shedder(backlog), []
    text, outcome = "x" * MIB, AttemptsEnded("w", [Outcome(1, 1, "succeeded", 0.0, 0.0)])
    events = [OutputWritten(1, 1, position, text) for position in range(1, 50)]
    for event in [*events, *[EventEmitted(1, "job", "channel", "event", bytes(MIB))] * 50, outcome]:
        if admitted := shedder.admit(event):
            backlog.add(admitted)
            kept.append(admitted)

    *whole, notice = [event.text for event in kept if type(event) is OutputWritten]
    assert whole == [text] * (OUTPUT_BYTES // MIB)
    assert "output is lost here" in notice
    assert sum(type(event) is EventEmitted for event in kept) == NOTE_BYTES // MIB
    assert kept[-1] == outcome
    assert shedder.admit(OutputWritten(2, 1, 0, "", tail="nothing is lost with this")) is None


def test_a_tail_that_waits_replaces_the_one_before_and_leaves_the_chunk_in_its_place():
    backlog = Backlog((), PORTION)
    backlog.add(OutputWritten(1, 1, 7, "chunk"))
    for number in range(1000):
        backlog.add(OutputWritten(1, 1, 0, "", tail=f"{number:>10000}"))

    assert backlog.sizes[OutputWritten] < 20_000
    assert backlog.take(1) == [OutputWritten(1, 1, 7, "chunk", tail=f"{999:>10000}")]
