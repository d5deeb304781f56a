"""The engine, while its store cannot be written."""

from contextlib import closing
from random import Random

import pytest

from sched_protocol.requests import Declared, Enqueue, Options
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Settings
from sched_supervisor.engine import Ask, Engine, Identity
from sched_supervisor.store import StoreError, open_store

NOON, HOUR = 1_800_000_000.0, 3600.0


def refuse_commit():
    raise StoreError("the disk is full")


@pytest.mark.parametrize("set_back_at", [1, 2, 3], ids=["as it fails", "meanwhile", "as it recovers"])
def test_a_delay_keeps_its_length_if_the_clock_is_set_back_during_store_trouble(monkeypatch, set_back_at):
    def turn(second, *events):
        return engine.turn(events, Now(NOON + second - (HOUR if second >= set_back_at else 0), second))

    with closing(open_store(":memory:", "")) as store:
        engine = Engine(store, Settings(), Identity(1, "host", "local.1"), Now(NOON, 0), Random(0))
        turn(0, Ask(None, b"token", Enqueue("mail", [b""], Declared(), Options(delay=60))))
        with monkeypatch.context() as patch:
            patch.setattr(store.database, "commit", refuse_commit)
            assert turn(1).failure
            assert turn(2).failure
        for second in 3, 4, 59:
            turn(second)
        assert store.runs.get([1])[0].stage == "delayed"
        turn(61)
        assert store.runs.get([1])[0].stage == "ready"
