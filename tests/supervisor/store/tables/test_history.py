from itertools import product
from random import Random

from sched_protocol.pool.messages import Outcome, OutputWritten
from sched_protocol.records import OutputChunk, Progress
from sched_protocol.requests import Selector
from sched_supervisor.core.clock import Clock, Now
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.model import ParentStatus, UniqueKey
from sched_supervisor.core.retention.pruning import oldest_first
from sched_supervisor.core.stages import STATE_OF
from sched_supervisor.store import schema
from sched_supervisor.store.tables import search
from sched_supervisor.store.tables.history import SHOWN_ATTEMPTS
from tests.supervisor.store.samples import NOW, add, finish, ids, run


def test_a_status_joins_the_stored_attempts_to_the_one_that_the_run_describes(store):
    runs = add(store)
    assert store.history.status(1).history == []
    store.history.add_attempt(
        runs[0], "a", Outcome(1, 1, "raised", NOW, NOW + 1, error="no", traceback="Trace")
    )
    store.runs.move(runs, "running", {"worker": "b", "started_at": NOW + 2, "error": "no"}, {"attempts": [2]})
    assert _attempts(store) == [(1, "a", "raised", "no", "Trace"), (2, "b", None, None, None)]
    store.runs.move(runs, "succeeded", {"finished_at": NOW + 3, "error": None}, {})
    assert _attempts(store)[1] == (2, "b", "succeeded", None, None)
    assert store.history.status(2) is None


def _attempts(store):
    return [(a.number, a.worker, a.ending, a.error, a.traceback) for a in store.history.status(1).history]


def test_attempts_are_counted_by_ending_until_they_are_reset(store):
    (tried,) = add(store)
    for number, ending in enumerate(["raised", "crashed", "raised"], 1):
        store.history.add_attempt(tried, "w", Outcome(1, number, ending, NOW, NOW, error="a NUL \0 is fine"))
    assert store.history.count_endings([1, 2]) == {(1, "raised"): 2, (1, "crashed"): 1}
    store.history.reset_endings([1])
    store.history.add_attempt(tried, "w", Outcome(1, 4, "raised", NOW, NOW))
    assert store.history.count_endings([1]) == {(1, "raised"): 1}


def test_a_run_that_keeps_deferring_itself_keeps_only_the_attempts_that_are_shown_or_counted(store):
    (tried,) = add(store)
    for number in range(1, 2 * SHOWN_ATTEMPTS):
        store.history.add_attempt(
            tried, "w", Outcome(1, number, "deferred" if number > 1 else "raised", NOW, NOW)
        )
    assert store.history.count_endings([1]) == {(1, "raised"): 1, (1, "deferred"): SHOWN_ATTEMPTS}


def test_output_is_read_in_order_and_a_repeated_chunk_counts_once(store):
    (writer,) = add(store)
    for attempt, position, text in [(2, 1, "c"), (1, 1, "a\0é"), (1, 9, "b"), (1, 9, "b")]:
        store.history.add_output(writer, OutputWritten(1, attempt, position, text))
    assert [chunk.text for chunk in store.history.output(1, (0, 0), 9)] == ["a\0é", "b", "c"]
    assert store.history.output(1, (1, 1), 1) == [OutputChunk(1, 9, "b")]


def test_runs_are_described_in_the_order_asked_with_their_progress(store):
    add(store, 2, priority=3)
    store.history.set_progress(2, Progress(1, 4, "going"))
    found = [(info.id, info.priority, info.progress) for info in store.history.describe([2, 7, 1])]
    assert found == [(2, 3, Progress(1, 4, "going")), (1, 3, None)]


def test_a_skip_keeps_its_reason_and_can_be_extended(store):
    add(store, stage="skipped")
    add(store)
    store.runs.update([1], error="paused", slots=2, last_slot=NOW)
    assert store.history.skip_errors([1, 2, 3]) == {1: "paused"}
    store.history.extend_skip(1, 3, NOW + 5, NOW + 6)
    (info,) = store.history.describe([1])
    assert (info.slots, info.last_slot.timestamp()) == (5, NOW + 5)


def test_paging_through_any_selector_finds_exactly_its_runs(store, monkeypatch):
    monkeypatch.setattr(search, "SCAN_ROWS", 20)
    monkeypatch.setattr(search, "CHUNK", 10)
    random, runs = Random(1), []
    for second in range(150):
        job, queue = random.choices(["a", "b"], [5, 1], k=2)
        runs.append(run(job, random.choice([*STATE_OF, "ready", "ready"]), queue=queue))
        store.runs.add(runs[-1:], NOW + second)
    choices = [None, (3, 50, 90, 149, 999)], [None, "a", "b", "c"], [None, "b"], [None, "queued", "failed"]
    for named, job, queue, state, since in product(*choices, [None, NOW + 70]):
        expected = [
            run.id
            for run in reversed(runs)
            if run.id in (named or [run.id]) and job in (None, run.job) and queue in (None, run.queue)
            if state in (None, STATE_OF[run.stage]) and NOW + run.id - 1 >= (since or 0)
        ]
        selector, limit = Selector(named, job, queue, state, since), random.choice([2, 7, 40])
        found, cursor = store.search.scan(selector, None, limit)
        while cursor is not None:
            page, cursor = store.search.scan(selector, cursor, limit)
            assert len(page) <= limit
            found += page
        assert found == expected, selector


def test_a_rare_jobs_runs_are_on_the_first_page_however_much_came_after(store):
    finish(store, add(store, job="rare"))
    add(store, job="rare")
    add(store, 2 * search.SCAN_ROWS)
    assert store.search.scan(Selector(job="rare"), None, 10) == ([2, 1], None)


def test_many_old_failures_are_on_the_first_page_however_much_came_after(store):
    add(store, search.SCAN_ROWS + 1, stage="dead", queue="small")
    add(store, 2 * search.SCAN_ROWS, job="busy")
    for selector in (Selector(state="failed"), Selector(queue="small")):
        assert store.search.scan(selector, None, 2) == ([2001, 2000], 2000)


def test_a_jobs_history_shows_which_runs_hold_a_key_or_have_a_follower(store):
    for stage in ("succeeded", "failed", "dead", "abandoned", "succeeded", "cancelled", "succeeded"):
        finish(store, add(store), stage)
    finish(store, add(store, job="other"))
    store.unique_keys.hold("mail", UniqueKey(5, NOW + 10, "key"))
    store.dependencies.add(
        ids(add(store, stage="waiting")), {6: ParentStatus.CANCELLED, 7: ParentStatus.SUCCEEDED}
    )

    def needed(after, now):
        return {run.id: bool(run.is_pinned) for run in store.search.finished("mail", after, now)}

    assert needed(0, NOW + 5) == {1: False, 2: False, 5: True, 6: True, 7: True}
    assert needed(2, NOW + 10) == {5: False, 6: True, 7: True}


def test_pruning_stops_at_runs_that_are_too_young_but_not_at_runs_from_the_future(store):
    finish(store, add(store, 600, now=NOW + 10**6), at=NOW + 10**6)
    finish(store, add(store))
    finish(store, add(store, 1200, now=NOW + 4), at=NOW + 4)
    chunks = oldest_first(store, Clock(Now(NOW + 5, 0)), "mail", age=4)
    assert [chunk[-1].id for chunk in chunks] == [500, 1000]


def test_the_historys_bytes_are_those_of_its_runs_and_outlive_a_restart(store, reopen):
    small, large, queued = add(store, call=bytes(10)) + add(store, 2, call=bytes(50_000))
    store.history.add_output(large, OutputWritten(large.id, 1, 1, "x" * 700))
    store.history.add_attempt(large, "w", Outcome(large.id, 1, "raised", NOW, NOW, error="no", traceback="x"))
    store.runs.move([small, large], "succeeded", {}, {"result": [None, bytes(4000)]})
    store.commit()
    expected = 2 * ROW_BYTES + 10 + 50_000 + 700 + 3 + 4000
    assert store.runs.counts.history_bytes == expected
    store = reopen(store)
    assert store.runs.counts.history_bytes_of("mail") == expected
    store.runs.delete(store.runs.get([large.id, queued.id]))
    store.commit()
    assert reopen(store).runs.counts.history_bytes == ROW_BYTES + 10


def test_deleting_a_run_leaves_nothing_of_it(store):
    (doomed,) = add(store, call=bytes(9999))
    store.history.add_attempt(doomed, "w", Outcome(1, 1, "raised", NOW, NOW))
    store.history.add_output(doomed, OutputWritten(1, 1, 1, "text"))
    store.dependencies.add([1], {0: ParentStatus.SUCCEEDED})
    store.unique_keys.hold("mail", UniqueKey(1, NOW, "key"))
    store.dependencies.retire([1])
    store.runs.delete([doomed])
    assert not store.dependencies.prune()
    store.commit()
    left = [table for table in schema.TABLES if store.database.read(f"SELECT * FROM {table}")]
    assert left == ["meta", "run_counts_mark"]
