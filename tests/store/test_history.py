from itertools import product
from random import Random

from sched_protocol.pools import Outcome, Wrote
from sched_protocol.records import OutputChunk, Progress
from sched_protocol.requests import Selector
from sched_supervisor.core.stages import STATE_OF
from sched_supervisor.store import schema, search
from tests.store.samples import NOW, add, finish, ids, run


def test_a_status_joins_the_stored_attempts_to_the_one_that_the_run_tells(store):
    runs = add(store)
    assert store.history.status(1).history == []
    store.history.add_attempt("a", Outcome(1, 1, "raised", NOW, NOW + 1, error="no", traceback="Trace"))
    store.runs.move(runs, "running", {"worker": "b", "started_at": NOW + 2, "error": "no"}, {"attempts": [2]})
    assert _attempts(store) == [(1, "a", "raised", "no", "Trace"), (2, "b", None, None, None)]
    store.runs.move(runs, "succeeded", {"finished_at": NOW + 3, "error": None}, {})
    assert _attempts(store)[1] == (2, "b", "succeeded", None, None)
    assert store.history.status(2) is None


def _attempts(store):
    return [(a.number, a.worker, a.ending, a.error, a.traceback) for a in store.history.status(1).history]


def test_attempts_are_charged_by_ending_until_they_are_forgiven(store):
    for number, ending in enumerate(["raised", "crashed", "timed_out"], 1):
        store.history.add_attempt("w", Outcome(1, number, ending, NOW, NOW, error="a NUL \0 does no harm"))
    assert store.history.charged(1, ("raised", "timed_out")) == 2
    store.history.forgive([1])
    store.history.add_attempt("w", Outcome(1, 4, "raised", NOW, NOW))
    assert store.history.charged(1, ("raised", "timed_out")) == 1


def test_output_is_read_in_order_and_a_repeated_chunk_counts_once(store):
    for attempt, position, text in [(2, 1, "c"), (1, 1, "a\0é"), (1, 9, "b"), (1, 9, "b")]:
        store.history.add_output(Wrote(1, attempt, position, text))
    assert [chunk.text for chunk in store.history.output(1, (0, 0), 9)] == ["a\0é", "b", "c"]
    assert store.history.output(1, (1, 1), 1) == [OutputChunk(1, 9, "b")]


def test_runs_are_described_in_the_order_asked_with_their_progress(store):
    add(store, 2, priority=3)
    store.history.set_progress(2, Progress(1, 4, "going"))
    found = [(info.id, info.priority, info.progress) for info in store.history.describe([2, 7, 1])]
    assert found == [(2, 3, Progress(1, 4, "going")), (1, 3, None)]


def test_a_skip_is_extended_only_for_the_same_reason(store):
    add(store, stage="skipped")
    store.runs.amend(1, error="paused", slots=2, last_slot=NOW)
    assert not store.history.extend_skip(1, "down", 1, NOW, NOW)
    assert not store.history.extend_skip(2, "paused", 1, NOW, NOW)
    assert store.history.extend_skip(1, "paused", 3, NOW + 5, NOW + 6)
    (info,) = store.history.describe([1])
    assert (info.slots, info.last_slot.timestamp()) == (5, NOW + 5)


def test_paging_through_any_selector_finds_exactly_its_runs(store, monkeypatch):
    monkeypatch.setattr(search, "WINDOW", 20)
    monkeypatch.setattr(search, "PIECE", 10)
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
        found, cursor = store.history.scan(selector, None, limit)
        while cursor is not None:
            page, cursor = store.history.scan(selector, cursor, limit)
            assert len(page) <= limit
            found += page
        assert found == expected, selector


def test_a_rare_jobs_runs_are_on_the_first_page_however_much_came_after(store):
    finish(store, add(store, job="rare"))
    add(store, job="rare")
    add(store, 2 * search.WINDOW)
    assert store.history.scan(Selector(job="rare"), None, 10) == ([2, 1], None)


def test_many_old_failures_are_on_the_first_page_however_much_came_after(store):
    add(store, search.WINDOW + 1, stage="undone", queue="small")
    add(store, 2 * search.WINDOW, job="busy")
    for selector in (Selector(state="failed"), Selector(queue="small")):
        assert store.history.scan(selector, None, 2) == ([2001, 2000], 2000)


def test_pruning_spares_what_is_young_undone_held_or_needed(store):
    for stage in ("succeeded", "failed", "undone", "cancelled", "succeeded", "cancelled"):
        finish(store, add(store), stage)
    finish(store, add(store), at=NOW + 2)
    finish(store, add(store, job="other"))
    store.ties.hold_key("mail", "key", 5, NOW + 10)
    store.ties.need(ids(add(store, stage="waiting")), [6])
    assert store.history.prunable("mail", 0, NOW + 1, NOW + 5, 9) == ([1, 2, 4], None)
    assert store.history.prunable("mail", 0, NOW + 1, NOW + 5, 2) == ([1, 2], 2)
    assert store.history.prunable("mail", 2, NOW + 2, NOW + 10, 9) == ([4, 5, 7], None)


def test_pruning_stops_at_runs_that_are_too_young_but_not_at_runs_from_the_future(store):
    finish(store, add(store, 600, now=NOW + 10**6), at=NOW + 10**6)
    finish(store, add(store))
    finish(store, add(store, 1200, now=NOW + 4), at=NOW + 4)
    assert store.history.prunable("mail", 0, NOW + 1, NOW + 5, 9) == ([], 500)
    assert store.history.prunable("mail", 500, NOW + 1, NOW + 5, 9) == ([601], None)


def test_deleting_a_run_leaves_nothing_of_it(store):
    doomed = add(store, call=bytes(9999))
    store.history.add_attempt("w", Outcome(1, 1, "raised", NOW, NOW))
    store.history.add_output(Wrote(1, 1, 1, "text"))
    store.ties.need([1], [7])
    store.ties.need([8], [1])
    store.ties.hold_key("mail", "key", 1, NOW)
    store.runs.delete(doomed)
    store.commit()
    assert [table for table in schema.TABLES if store.database.read(f"SELECT * FROM {table}")] == ["tally"]
