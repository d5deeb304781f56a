"""A pool's session bounds what is unacknowledged, and catches up after a gap."""

import msgspec

from sched_protocol.limits import MIB
from sched_protocol.pool import messages
from sched_protocol.pool.backlog import PORTION
from sched_protocol.pool.messages import (
    AttemptsEnded,
    Cancel,
    Execute,
    Outcome,
    OutputWritten,
    PoolSnapshot,
    ProgressReported,
    Task,
)
from sched_protocol.pool.session import CommandBatch, PoolSession
from sched_protocol.records import Progress
from sched_protocol.wire import encode

INCARNATION = 7
EXECUTE = Execute("w", [Task(99, 1, "job", b"")], shared=True)


def ended(*runs, size=0, ending="succeeded"):
    return AttemptsEnded("w", [Outcome(run, 1, ending, 0.0, 0.0, bytes(size) or None) for run in runs])


def runs_in(report):
    return [
        outcome.run for event in report.events if type(event) is AttemptsEnded for outcome in event.outcomes
    ]


def answer(session, report, *commands, running=0):
    return session.receive(
        CommandBatch(INCARNATION, report.session, report.number, report.number, [*commands], running)
    )


def new_session(**options):
    return PoolSession("pool", lambda: [PoolSnapshot({})], INCARNATION, **options)


def open_session():
    session = new_session()
    answer(session, session.report())
    return session


def drain(session, events):
    reports = [session.report(events)]
    answer(session, reports[0])
    while session.has_report:
        reports.append(session.report())
        answer(session, reports[-1])
    assert session.is_settled
    return reports


def test_a_report_has_a_few_mib_or_one_large_result():
    reports = drain(open_session(), [ended(1, 2, 3, 4, size=MIB), ended(5, size=16 * MIB), ended(6)])

    assert [runs_in(report) for report in reports] == [[1, 2, 3], [4], [5], [6]]


def test_a_report_has_a_bounded_number_of_failures():
    reports = drain(open_session(), [ended(*range(1, 1201), ending="suspected")])

    assert [len(runs_in(report)) for report in reports] == [PORTION.writes, PORTION.writes, 200]


def test_no_more_is_sent_while_a_portion_is_unacknowledged():
    session = open_session()

    reports = [session.report([ended(run, size=3 * MIB)]) for run in (1, 2, 3)]

    assert [runs_in(report) for report in reports] == [[1], [], []]
    assert not session.has_report


def test_output_that_waits_is_joined_but_never_to_what_may_have_been_stored():
    session = open_session()
    first = session.report(
        [OutputWritten(1, 1, 1, "a"), OutputWritten(2, 1, 1, "x"), OutputWritten(1, 1, 2, "b")]
    )
    assert first.events == [OutputWritten(1, 1, 2, "ab"), OutputWritten(2, 1, 1, "x")]
    session.receive(CommandBatch(INCARNATION, first.session, 0, 0, []))

    again = session.report([OutputWritten(1, 1, 3, "c")])

    assert again.events == [*first.events, OutputWritten(1, 1, 3, "c"), PoolSnapshot({})]


def test_a_session_starts_no_runs_until_its_snapshot_is_committed_which_later_events_cannot_delay():
    session, cancel = new_session(), Cancel("w", 1, 1)
    first = session.report([ended(1, 2, size=3 * MIB)])
    assert first.events == [ended(1, size=3 * MIB)]
    assert answer(session, first, EXECUTE, cancel) == [cancel]

    second = session.report([ended(3, 4, size=3 * MIB)])

    assert second.events == [ended(2, size=3 * MIB), PoolSnapshot({})]
    assert answer(session, second, EXECUTE) == [EXECUTE]


def test_a_new_session_drops_the_snapshot_of_the_last():
    session = new_session()
    for _ in range(3):
        report = session.report()
        session.receive(CommandBatch(INCARNATION, report.session, 0, 0, []))

    assert session.report().events == [PoolSnapshot({})]


def test_only_the_latest_progress_of_an_attempt_waits():
    session = open_session()
    progress = [ProgressReported(run, 1, Progress(done, 5000)) for done in range(5000) for run in (1, 2)]

    assert [report.events for report in drain(session, [*progress, ended(1)])] == [[*progress[-2:], ended(1)]]


def test_all_the_journals_of_the_last_pool_are_in_the_first_report():
    session = new_session(inherited=[ended(run, size=MIB) for run in range(1, 9)])

    assert runs_in(session.report()) == list(range(1, 9))


def test_runs_that_end_while_a_count_is_on_its_way_are_not_taken_for_lost():
    session = open_session()
    report = session.report(held=2)
    session.backlog.add(ended(1, 2))

    assert answer(session, report, EXECUTE, running=3) == [EXECUTE]
    assert not session.is_opening


def test_a_snapshot_follows_when_the_engine_counts_more_runs_than_the_pool():
    session = open_session()

    assert answer(session, session.report(held=2), EXECUTE, running=4) == []
    assert session.report().events == [PoolSnapshot({})]


def test_a_pool_that_does_not_say_that_it_confirms_is_taken_not_to():
    started = encode(["WorkerStarted", "w", 1, "host", 0.0, None, [], 1, 100])

    assert not msgspec.msgpack.decode(started, type=messages.PoolEvent).confirms
