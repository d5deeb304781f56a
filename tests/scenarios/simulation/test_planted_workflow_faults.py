"""Each of these faults in the real code of workflows breaks a promise within a few seeds."""

from math import inf

import pytest
from msgspec.structs import replace

from sched_jobs.workflows.log import Log
from sched_jobs.workflows.replay import Replay
from sched_jobs.workflows.retries import Failures
from sched_protocol.workflows import MessageSent
from sched_supervisor.core.runs.workflow_admin import WorkflowAdmin
from sched_supervisor.core.state.limits import Limits
from sched_supervisor.core.state.workflow_logs import WorkflowLogs
from sched_supervisor.core.workflows.steps import Steps
from sched_supervisor.store.tables import search
from sched_supervisor.store.tables.idempotency import IdempotencyTable
from sched_supervisor.store.tables.workflows import WorkflowTables
from tests.scenarios.simulation.scenario import is_caught


def forget_the_steps_at_a_retry(patch):
    retry = WorkflowAdmin.retry

    def from_the_top(self, runs, accept_changes):
        self._store.workflows.remove([run.id for run in runs])
        retry(self, runs, accept_changes)

    patch(WorkflowAdmin, "retry", from_the_top)


def drop_the_steps_of_a_last_replay(patch):
    make = Steps.make

    def only_before_a_wait(self, replay, commands):
        if replay.outcome.ending == "succeeded" and not (commands.messages or commands.cancels):
            commands.starts = []
        make(self, replay, commands)

    patch(Steps, "make", only_before_a_wait)


def overlook_what_came_during_a_replay(patch):
    patch(WorkflowLogs, "added_since", lambda *_: [])


def drop_a_message_that_comes_early(patch):
    deliver = WorkflowLogs.deliver
    patch(WorkflowLogs, "deliver", lambda logs, sent, runs: deliver(logs, sent, [r for r in runs if r.waits]))


def deliver_a_message_both_as_sent_and_from_the_inbox(patch):
    get_many = IdempotencyTable.get_many

    def without_answers_to_messages(self, request_ids):
        return {key: answer for key, answer in get_many(self, request_ids).items() if answer != b"\xc3"}

    patch(IdempotencyTable, "get_many", without_answers_to_messages)


def receive_the_newest_message_first(patch):
    index = Log._index

    def in_reverse(self, forgiven):
        index(self, forgiven)
        for positions in self.messages.values():
            if all(type(self.entries[position]) is MessageSent for position in positions):
                positions.reverse()

    patch(Log, "_index", in_reverse)


def let_a_late_result_undo_a_timeout(patch):
    index = Log._index

    def without_those_timeouts(self, forgiven):
        index(self, forgiven)
        for runs in [runs for runs in self.timeouts if runs[0] in self.ends]:
            del self.timeouts[runs]

    patch(Log, "_index", without_those_timeouts)


def record_afresh_at_each_replay(patch):
    record = Replay.record
    patch(Replay, "record", lambda replay, function: [record(replay, function), function()][1])


def halve_each_wait(patch):
    begin = WorkflowLogs.begin_wait

    def halved(self, record, wait, unseen):
        return begin(self, record, replace(wait, seconds=wait.seconds and wait.seconds / 2), unseen)

    patch(WorkflowLogs, "begin_wait", halved)


def forget_the_sleepers_at_a_restart(patch):
    patch(WorkflowTables, "next_due", lambda _: inf)


def leave_sleeps_behind_when_the_clock_is_set_back(patch):
    begin = WorkflowLogs.begin_wait

    def as_an_instant(self, record, wait, unseen):
        is_waiting = begin(self, record, wait, unseen)
        record.is_delay = False
        return is_waiting

    patch(WorkflowLogs, "begin_wait", as_an_instant)


def hold_concurrency_through_a_wait(patch):
    release = Limits.release
    patch(Limits, "release", lambda limits, runs: release(limits, [run for run in runs if run.waits != 1]))


def prune_the_steps_of_a_waiting_workflow(patch):
    finished = search.FinishedRun
    patch(search, "FinishedRun", lambda *row: finished(*row)._replace(is_pinned=False))


def never_tell_of_a_step_that_stands_in(patch):
    patch(WorkflowTables, "watch", lambda *_: None)


def cancel_without_a_clean_up(patch):
    cancel = WorkflowAdmin.cancel
    patch(WorkflowAdmin, "cancel", lambda admin, runs, is_forced: cancel(admin, runs, True))


def retry_the_failures_that_a_workflow_has_gone_on_from(patch):
    note = Failures.note

    def none_as_handled(self, commands, error):
        note(self, commands, error)
        commands.notes.handled = []

    patch(Failures, "note", none_as_handled)


@pytest.mark.parametrize(
    ("plant", "complaint", "known_seed"),
    [
        (forget_the_steps_at_a_retry, "was started twice", 5),
        (drop_the_steps_of_a_last_replay, "a step was lost", 1),
        (overlook_what_came_during_a_replay, "never recovered", 6),
        (drop_a_message_that_comes_early, "missed its message", 2),
        (deliver_a_message_both_as_sent_and_from_the_inbox, "received the messages [0", 25),
        (receive_the_newest_message_first, "received the messages [1", 3),
        (let_a_late_result_undo_a_timeout, "kind='timed out'", 4),
        (record_afresh_at_each_replay, "kind='recorded'", 1),
        (halve_each_wait, "too early", 0),
        (forget_the_sleepers_at_a_restart, "sleeps past the time of workflow", 0),
        (leave_sleeps_behind_when_the_clock_is_set_back, "is to wake too late", 29),
        (hold_concurrency_through_a_wait, "a run of solo flow waits", 1),
        (prune_the_steps_of_a_waiting_workflow, "pruned before its workflow had finished", 0),
        (never_tell_of_a_step_that_stands_in, "never recovered", 1),
        (cancel_without_a_clean_up, "without its clean-up", 2),
        (retry_the_failures_that_a_workflow_has_gone_on_from, "Diverged", 30),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_caught(plant, complaint, known_seed, monkeypatch):
    plant(monkeypatch.setattr)

    assert is_caught(complaint, known_seed, with_workflows=True)
