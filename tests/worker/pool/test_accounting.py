"""The accounting of one worker's runs is driven step by step, with no process and no clock."""

from unittest.mock import Mock

import pytest

from sched_protocol.jobs import JobSpec
from sched_protocol.limits import OUTPUT_BYTES
from sched_protocol.pool import messages
from sched_protocol.pool.messages import AttemptsEnded, AttemptsReturned, Execute, Outcome, Task
from sched_worker.config import PoolConfig
from sched_worker.messages import (
    AuditReply,
    Booted,
    HaltRun,
    Probe,
    ProbeAnswered,
    Shutdown,
    Spoiled,
    StartConfirmed,
)
from sched_worker.pool.accounting.assignments import STALL_SECONDS
from sched_worker.pool.accounting.handle import WorkerHandle
from sched_worker.pool.accounting.pickup import PICKUP_SECONDS
from tests.scenarios.simulation.worker import Journal
from tests.scenarios.simulation.world import Clock, World


class Rig:
    def __init__(self):
        self.world = World(seed=0)
        self.events = []
        self.port = Mock(id="w", pid=1, journal=Journal(), tickets=0)
        self.port.read_output.return_value = b""
        self.port.crash_log.return_value = ""
        self.port.memory.return_value = 0
        self.port.issue_tickets = lambda count: setattr(self.port, "tickets", self.port.tickets + count)
        self.port.recall_tickets = self._recall
        self.handle = WorkerHandle(Mock(), self.port, PoolConfig(), Clock(self.world), self.events.append)
        self.handle.booted = Booted([JobSpec("job", stop_grace=1.0)], [])
        self.handle.start_serving()

    def execute(self, *runs, shared=False, confirm=False, timeout=None):
        tasks = [Task(run, 1, "job", b"", timeout=timeout) for run in runs]
        self.handle.execute(Execute("w", tasks, shared, confirm))

    def reach(self, run):
        """The worker finishes the runs before this one of a batch that starts at 1, and takes its ticket."""
        self.port.tickets -= run
        self.port.journal.taken = self.handle.assignments.pickup.sent
        self.port.journal.outcomes += [success(earlier) for earlier in range(1, run)]

    def take_up(self, count):
        """The worker begins so many of its shared runs."""
        self.port.tickets -= count
        self.port.journal.taken += count

    def results(self):
        results = []
        for event in self.events:
            if isinstance(event, AttemptsEnded):
                results += [(outcome.run, outcome.ending) for outcome in event.outcomes]
            elif isinstance(event, AttemptsReturned):
                results += [(run, "returned") for run, _ in event.attempts]
        return sorted(results)

    def _recall(self, most):
        count = min(most, self.port.tickets)
        self.port.tickets -= count
        return count


def success(run):
    return Outcome(run, 1, "succeeded", 1.0, 2.0)


@pytest.fixture
def rig():
    return Rig()


def test_a_stalled_batch_leaves_the_worker_only_the_run_that_it_has_reached(rig):
    rig.execute(1, 2, 3)
    rig.reach(2)

    rig.world.run_for(STALL_SECONDS)

    assert rig.results() == [(1, "succeeded"), (3, "returned")]


def test_a_worker_that_has_taken_no_ticket_keeps_one_run_and_gets_no_second_batch(rig):
    rig.execute(1, 2)
    rig.world.run_for(STALL_SECONDS)

    rig.execute(3)

    assert rig.results() == [(2, "returned"), (3, "returned")]
    assert rig.port.tickets == 1


def test_a_death_charges_only_the_run_that_was_executing(rig):
    rig.execute(1, 2, 3)
    rig.reach(2)

    rig.handle.on_exit("crashed")

    assert rig.results() == [(1, "succeeded"), (2, "crashed"), (3, "returned")]
    assert rig.events[-1] == messages.WorkerGone("w")


def test_a_death_returns_the_shared_runs_that_were_not_taken_up(rig):
    rig.execute(1, 2, shared=True)
    rig.take_up(2)
    rig.execute(3, shared=True)

    rig.handle.on_exit("crashed")

    assert rig.results() == [(1, "suspected"), (2, "suspected"), (3, "returned")]


def test_shared_runs_are_confirmed_only_once_all_are_taken_up(rig):
    rig.execute(1, 2, shared=True, confirm=True)
    assert messages.TasksTaken("w") not in rig.events

    rig.take_up(2)
    rig.handle.receive(StartConfirmed())

    assert messages.TasksTaken("w") in rig.events


def test_a_run_that_ignores_its_timeout_gets_the_worker_killed_and_its_neighbour_is_not_blamed(rig):
    rig.execute(1, shared=True, timeout=5.0)
    rig.execute(2, shared=True)
    rig.take_up(2)
    rig.world.run_for(5.5)
    rig.port.control.assert_called_once_with(HaltRun(1, 1, "timed_out"))
    rig.port.kill.assert_not_called()

    rig.world.run_for(1)
    rig.port.kill.assert_called_once()
    rig.handle.on_exit("was killed")

    assert rig.results() == [(1, "timed_out"), (2, "interrupted")]


def test_a_draining_worker_refuses_runs_and_is_shut_down_after_its_last(rig):
    rig.execute(1, shared=True)
    rig.handle.drain()
    rig.execute(2, shared=True)
    assert rig.port.send.call_count == 1

    rig.handle.finish([success(1)])

    assert rig.results() == [(1, "succeeded"), (2, "returned")]
    rig.port.send.assert_called_with(Shutdown())


@pytest.mark.parametrize(("known", "is_killed"), [([1], False), ([], True)])
def test_a_worker_is_killed_if_an_audit_shows_that_it_has_lost_a_run(rig, known, is_killed):
    rig.execute(1, shared=True)
    rig.take_up(1)
    rig.world.run_for(2)
    rig.handle.inspect()

    rig.handle.receive(AuditReply(1, known))

    assert rig.port.kill.called == is_killed


@pytest.mark.parametrize("shared", [True, False])
def test_a_worker_that_does_not_begin_its_runs_loses_them_and_gets_no_more_until_it_answers(rig, shared):
    rig.execute(1, 2, shared=shared)
    rig.world.run_for(PICKUP_SECONDS)
    rig.execute(3, shared=shared)

    assert rig.results() == [(1, "returned"), (2, "returned"), (3, "returned")]
    assert messages.WorkerBlocked("w", True) in rig.events
    rig.port.send.assert_called_with(Probe())
    rig.handle.receive(ProbeAnswered())
    rig.execute(4, shared=shared)
    assert [*rig.handle.assignments.held] == [4]
    assert rig.port.tickets == 1


def test_a_run_that_blocks_the_loop_stays_and_those_behind_it_leave(rig):
    rig.execute(1, 2, 3, shared=True)
    rig.take_up(1)

    rig.world.run_for(PICKUP_SECONDS)

    assert rig.results() == [(2, "returned"), (3, "returned")]


def test_a_run_does_not_time_out_before_it_has_begun(rig):
    rig.execute(1, shared=True, timeout=PICKUP_SECONDS / 10)

    rig.world.run_for(5)

    assert rig.results() == [(1, "returned")]
    rig.port.control.assert_not_called()
    rig.port.kill.assert_not_called()


def test_a_worker_that_is_always_slow_to_begin_gets_its_run_in_the_end(rig):
    for run in range(1, 5):
        rig.execute(run, shared=True)
        rig.world.run_for(5 * PICKUP_SECONDS)
        if rig.handle.is_blocked:
            rig.handle.receive(ProbeAnswered())

    assert [*rig.handle.assignments.held] == [4]


def test_a_worker_that_stays_blocked_with_no_run_is_killed(rig):
    rig.execute(1)
    rig.world.run_for(30)
    rig.handle.inspect()
    rig.port.kill.assert_not_called()

    rig.world.run_for(31)
    rig.handle.inspect()

    rig.port.kill.assert_called_once()


def test_a_spoiled_worker_is_replaced_even_while_none_may_be_recycled(rig):
    rig.handle.may_recycle = False

    rig.handle.receive(Spoiled("a run changed the user"))

    assert rig.handle.needs_recycling()


def test_the_tail_of_a_long_output_takes_the_position_of_no_chunk(rig):
    """Release 0.1.0 knows no tail, and stores its empty text over whatever has that position."""
    rig.execute(1)
    rig.reach(1)
    rig.port.read_output.return_value = b"x" * OUTPUT_BYTES + b"latest"
    rig.handle.assignments.read_output()
    rig.port.read_output.return_value = b""

    rig.world.run_for(5)
    rig.handle.on_exit("crashed")

    start, tail, end = (event for event in rig.events if isinstance(event, messages.OutputWritten))
    assert tail.tail.endswith("latest")
    assert tail.position < start.position < end.position
