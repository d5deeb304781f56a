"""A pool's end of the link: what it holds unacknowledged, and how it catches up."""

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

ENGINE = 7
EXECUTE = Execute("w", [Task(99, 1, "job", b"")], shared=True)


def ended(*runs, size=0, ending="succeeded"):
    return AttemptsEnded("w", [Outcome(run, 1, ending, 0.0, 0.0, bytes(size) or None) for run in runs])


def runs_in(report):
    return [
        outcome.run for event in report.events if type(event) is AttemptsEnded for outcome in event.outcomes
    ]


def answer(link, report, *commands, running=0):
    return link.receive(
        CommandBatch(ENGINE, report.session, report.number, report.number, [*commands], running)
    )


def new_link(**options):
    return PoolSession("pool", lambda: [PoolSnapshot({})], ENGINE, **options)


def open_link():
    link = new_link()
    answer(link, link.report())
    return link


def drain(link, events):
    reports = [link.report(events)]
    answer(link, reports[0])
    while link.has_news:
        reports.append(link.report())
        answer(link, reports[-1])
    assert link.settled
    return reports


def test_a_report_has_a_few_mib_or_one_large_result():
    reports = drain(open_link(), [ended(1, 2, 3, 4, size=MIB), ended(5, size=16 * MIB), ended(6)])

    assert [runs_in(report) for report in reports] == [[1, 2, 3], [4], [5], [6]]


def test_a_report_has_a_bounded_number_of_failures():
    reports = drain(open_link(), [ended(*range(1, 1201), ending="suspected")])

    assert [len(runs_in(report)) for report in reports] == [PORTION.writes, PORTION.writes, 200]


def test_no_more_is_sent_while_a_portion_is_unacknowledged():
    link = open_link()

    reports = [link.report([ended(run, size=3 * MIB)]) for run in (1, 2, 3)]

    assert [runs_in(report) for report in reports] == [[1], [], []]
    assert not link.has_news


def test_output_that_waits_is_joined_but_never_to_what_may_have_been_stored():
    link = open_link()
    first = link.report(
        [OutputWritten(1, 1, 1, "a"), OutputWritten(2, 1, 1, "x"), OutputWritten(1, 1, 2, "b")]
    )
    assert first.events == [OutputWritten(1, 1, 2, "ab"), OutputWritten(2, 1, 1, "x")]
    link.receive(CommandBatch(ENGINE, first.session, 0, 0, []))

    again = link.report([OutputWritten(1, 1, 3, "c")])

    assert again.events == [*first.events, OutputWritten(1, 1, 3, "c"), PoolSnapshot({})]


def test_a_session_starts_no_runs_until_its_snapshot_is_committed_which_later_events_cannot_put_off():
    link, cancel = new_link(), Cancel("w", 1, 1)
    first = link.report([ended(1, 2, size=3 * MIB)])
    assert first.events == [ended(1, size=3 * MIB)]
    assert answer(link, first, EXECUTE, cancel) == [cancel]

    second = link.report([ended(3, 4, size=3 * MIB)])

    assert second.events == [ended(2, size=3 * MIB), PoolSnapshot({})]
    assert answer(link, second, EXECUTE) == [EXECUTE]


def test_a_new_session_drops_the_snapshot_of_the_last():
    link = new_link()
    for _ in range(3):
        report = link.report()
        link.receive(CommandBatch(ENGINE, report.session, 0, 0, []))

    assert link.report().events == [PoolSnapshot({})]


def test_only_the_latest_progress_of_an_attempt_waits():
    link = open_link()
    reached = [ProgressReported(run, 1, Progress(done, 5000)) for done in range(5000) for run in (1, 2)]

    assert [report.events for report in drain(link, [*reached, ended(1)])] == [[*reached[-2:], ended(1)]]


def test_all_the_journals_of_the_last_pool_are_in_the_first_report():
    link = new_link(inherited=[ended(run, size=MIB) for run in range(1, 9)])

    assert runs_in(link.report()) == list(range(1, 9))


def test_runs_that_end_while_a_count_is_on_its_way_are_not_taken_for_lost():
    link = open_link()
    report = link.report(held=2)
    link.backlog.add(ended(1, 2))

    assert answer(link, report, EXECUTE, running=3) == [EXECUTE]
    assert not link.opening


def test_a_snapshot_follows_when_the_engine_counts_more_runs_than_the_pool():
    link = open_link()

    assert answer(link, link.report(held=2), EXECUTE, running=4) == []
    assert link.report().events == [PoolSnapshot({})]


def test_a_pool_that_does_not_say_that_it_confirms_is_taken_not_to():
    profile = encode(["WorkerStarted", "w", 1, "host", 0.0, None, [], 1, 100])

    assert not msgspec.msgpack.decode(profile, type=messages.PoolEvent).confirms
