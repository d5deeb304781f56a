"""The engine, while its store cannot be written and when it takes one over."""

from contextlib import closing
from itertools import count
from random import Random

import psycopg
import pytest

from sched_protocol.errors import StoreFailed, TryAgain
from sched_protocol.requests import ChangeRuns, Declared, Enqueue, Options, Selector
from sched_protocol.wire import new_request_id
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Settings
from sched_supervisor.engine import Engine, Identity, IncomingRequest
from sched_supervisor.store import StoreError, open_store
from tests.supervisor.store.samples import add

NOON, HOUR = 1_800_000_000.0, 3600.0


def refuse_commit():
    raise StoreError("the disk is full")


@pytest.mark.parametrize("set_back_at", [1, 2, 3], ids=["as it fails", "meanwhile", "as it recovers"])
def test_a_delay_keeps_its_length_if_the_clock_is_set_back_during_a_store_error(monkeypatch, set_back_at):
    def turn(second, *events):
        return engine.turn(events, Now(NOON + second - (HOUR if second >= set_back_at else 0), second))

    with closing(open_store(":memory:", "")) as store:
        engine = Engine(store, Settings(), Identity(1, "host", "local.1"), Now(NOON, 0), Random(0))
        turn(0, IncomingRequest(None, b"request", Enqueue("mail", [b""], Declared(), Options(delay=60))))
        with monkeypatch.context() as patch:
            patch.setattr(store.database, "commit", refuse_commit)
            assert turn(1).failure
            assert turn(2).failure
        for second in 3, 4, 59:
            turn(second)
        assert store.runs.get([1])[0].stage == "delayed"
        turn(61)
        assert store.runs.get([1])[0].stage == "ready"


def test_a_step_of_the_clock_applies_once_if_its_commit_lands_and_seems_to_fail(monkeypatch):
    def turn(second, *events):
        return engine.turn(events, Now(NOON + second - (HOUR if second else 0), second))

    with closing(open_store(":memory:", "")) as store:
        commit = store.database.commit
        engine = Engine(store, Settings(), Identity(1, "host", "local.1"), Now(NOON, 0), Random(0))
        turn(0, IncomingRequest(None, b"request", Enqueue("mail", [b""], Declared(), Options(expires_in=60))))
        with monkeypatch.context() as patch:
            patch.setattr(store.database, "commit", lambda: commit() or refuse_commit())
            assert turn(1).failure
        for second in 2, 3, 59:
            turn(second)
        assert store.runs.get([1])[0].stage == "ready"
        turn(61)
        assert store.runs.get([1])[0].stage == "cancelled"


def test_a_takeover_takes_few_round_trips_however_many_limit_keys_are_queued(opener, postgres_url):
    with closing(opener(postgres_url)) as store:
        for key in range(2000):
            add(store, limit_key=str(key))
        store.commit()

    store = opener(postgres_url)
    Engine(store, Settings(), Identity(1, "host", "local.1"), Now(NOON, 0), Random(0)).turn([], Now(NOON, 0))

    assert store.round_trips < 25


def test_runs_can_be_deleted_while_a_servers_disk_is_too_full_for_anything_else(opener, postgres_url):
    def answer(request, *others):
        ask = IncomingRequest(None, new_request_id(), request)
        replies = engine.turn([*others, ask], Now(NOON, next(seconds))).replies
        return next(reply for _, reply in replies if reply.request_id == ask.request_id).answer_to(request)

    store, seconds = opener(postgres_url), count()
    engine = Engine(store, Settings(), Identity(1, "host", "local.1"), Now(NOON, 0), Random(0))
    enqueue = Enqueue("mail", [b""], Declared())
    answer(enqueue)
    with psycopg.connect(postgres_url) as connection:
        connection.execute(
            """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
            CREATE TRIGGER no_room BEFORE INSERT ON sched.runs EXECUTE FUNCTION no_room()"""
        )

    for refusal in TryAgain, StoreFailed:
        with pytest.raises(refusal, match="disk_full"):
            answer(enqueue)
    assert (
        answer(
            ChangeRuns("delete", Selector(job="mail")), IncomingRequest(None, new_request_id(), enqueue)
        ).count
        == 1
    )
    assert store.runs.get([1]) == []
    assert [problem.kind for problem in engine.state.problems()] == ["store"]
