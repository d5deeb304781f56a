"""The engine with a real inbox file, on a virtual clock."""

import sqlite3
from contextlib import closing, contextmanager
from random import Random

import pytest

from sched_protocol.errors import StoreFailed, TryAgain
from sched_protocol.inbox.folder import InboxWriter
from sched_protocol.requests import (
    ChangeRuns,
    Declared,
    Enqueue,
    FindRun,
    GetRun,
    ListProblems,
    Options,
    Selector,
    Send,
)
from sched_protocol.wire import encode_request, new_request_id
from sched_supervisor.core.clock import Now
from sched_supervisor.core.core import Settings
from sched_supervisor.core.runs.enqueue import Admission
from sched_supervisor.engine import Engine, Identity, IncomingRequest
from sched_supervisor.engine.turn import InboxNotified
from sched_supervisor.store import Store, StoreError, open_store
from sched_supervisor.store.folder_inbox import open_folder_inbox

NOON = 1_800_000_000.0


class Rig:
    def __init__(self, folder, store, inbox):
        self._folder = folder
        self._inbox = inbox
        self._news = []
        self.seconds = 0.0
        self.engine = Engine(
            store, Settings(), Identity(1, "host", "local.1"), self.now, Random(0), folder_inbox=inbox
        )

    @property
    def now(self):
        return Now(NOON + self.seconds, self.seconds)

    def leave(self, *calls, notify=True, called_at=None):
        for call in calls:
            request_id = int(called_at * 1e9).to_bytes(8) + bytes(8) if called_at else new_request_id()
            InboxWriter(self._folder).put(
                request_id, encode_request(request_id, enqueue(call) if isinstance(call, bytes) else call)
            )
        self._news += [InboxNotified(self._inbox)] * notify

    def ask(self, request, is_local=True):
        inputs = [*self._news, IncomingRequest(None, new_request_id(), request, is_local=is_local)]
        self._news = []
        ((_, reply),) = self.engine.turn(inputs, self.now).replies
        return reply.answer_to(request)

    @contextmanager
    def locked(self):
        with closing(sqlite3.connect(f"{self._folder}/inbox.db", isolation_level=None)) as holder:
            holder.execute("BEGIN EXCLUSIVE")
            yield


@pytest.fixture
def rig(tmp_path):
    with (
        closing(open_store(":memory:", "")) as store,
        closing(open_folder_inbox(str(tmp_path), None)) as inbox,
    ):
        yield Rig(str(tmp_path), store, inbox)


def enqueue(call):
    return Enqueue("mail", [call], Declared())


def test_a_backlog_is_taken_in_bounded_turns_and_before_what_is_sent(rig):
    rig.leave(*[b"small"] * 201, bytes(2**20), bytes(2**20))

    for _ in range(2):
        with pytest.raises(TryAgain, match="earlier requests"):
            rig.ask(enqueue(b"sent"))
        assert rig.engine.wait(rig.now) == 0

    assert rig.ask(enqueue(b"sent")) == 204


def test_what_is_sent_does_not_overtake_an_inbox_that_is_busy(rig):
    rig.leave(b"left")
    with rig.locked():
        for rig.seconds in 0.0, 0.05, 0.2:
            with pytest.raises(TryAgain):
                rig.ask(enqueue(b"sent"))

    rig.seconds = 0.4

    assert rig.ask(enqueue(b"sent")) == 2


def test_a_client_of_another_machine_does_not_wait_for_the_folders_backlog(rig):
    rig.leave(*[b"small"] * 201)
    assert rig.ask(enqueue(b"sent"), is_local=False) == 201


def test_nothing_overtakes_a_request_that_waits_for_the_workers_to_boot(rig):
    rig.leave(Enqueue("new", [b"by name"], {(0, ()): None}))
    for rig.seconds in 0, 1, 5, 60:
        with pytest.raises(TryAgain):
            rig.ask(enqueue(b"sent"))


def test_a_call_is_no_repeat_of_one_that_came_long_after_it(rig):
    unique = Enqueue("mail", [b"call"], Declared(), Options(unique="key", unique_for=1))
    rig.seconds = 3
    rig.ask(ChangeRuns("cancel", Selector(ids=(rig.ask(unique),))))
    rig.seconds = 5
    rig.leave(unique, called_at=NOON)

    assert rig.ask(GetRun(2)).state == "queued"


def test_a_journal_that_another_program_has_deleted_is_put_back(rig, tmp_path):
    (tmp_path / "inbox.db").chmod(0o660)
    with closing(sqlite3.connect(tmp_path / "inbox.db")) as connection, connection:
        connection.execute("INSERT INTO inbox VALUES (x'00', x'00', 'refused')")
    assert not (tmp_path / "inbox.db-journal").exists()

    rig.ask(ListProblems())

    assert (tmp_path / "inbox.db-journal").stat().st_mode & 0o777 == 0o660


def test_an_inbox_that_stays_locked_holds_nothing_up_and_is_told_of(rig):
    rig.leave(b"left")
    with rig.locked():
        assert rig.ask(ListProblems()) == []
        rig.seconds = 3
        assert rig.ask(enqueue(b"sent")) == 1
        rig.seconds = 31
        assert [each.text for each in rig.ask(ListProblems())] == [
            "An inbox is stuck: another process has it locked"
        ]

    rig.seconds = 32

    assert rig.ask(GetRun(2)).packed_call == b"left"
    assert rig.ask(ListProblems()) == []


def test_a_request_whose_client_died_before_notifying_is_found(rig):
    assert rig.ask(enqueue(b"sent")) == 1
    rig.leave(b"left", notify=False)
    rig.seconds = 1

    assert rig.ask(GetRun(2)).packed_call == b"left"


def test_a_request_that_meets_a_bug_is_set_aside(rig, monkeypatch):
    admit = Admission.enqueue
    monkeypatch.setattr(
        Admission,
        "enqueue",
        lambda self, request, age: 1 / 0 if b"bad" in request.calls else admit(self, request),
    )
    rig.leave(b"bad", b"good")
    assert isinstance(rig.engine.turn([], rig.now).failure, ZeroDivisionError)

    rig.seconds = 1

    assert "ZeroDivisionError" in rig.engine.turn([], rig.now).warnings[0]
    assert rig.ask(GetRun(1)).packed_call == b"good"


def keyed(key):
    return Enqueue("mail", [b""], Declared(), Options(unique=key))


def test_a_run_is_found_by_its_key_though_no_notification_has_told_of_it(rig):
    assert rig.ask(FindRun("mail", "k", or_none=True)) is None
    rig.leave(keyed("k"), notify=False)
    assert rig.ask(FindRun("mail", "k", or_none=True)) == 1


def test_a_search_by_key_waits_for_the_requests_before_it_and_for_no_others(rig):
    rig.leave(*[keyed(str(number)) for number in range(30)])
    for number in range(100):
        rig.leave(keyed(f"later {number}"), called_at=2 * NOON + number)

    with pytest.raises(TryAgain, match="earlier requests"):
        rig.ask(FindRun("mail", "29", or_none=True))
    assert rig.ask(FindRun("mail", "29", or_none=True)) == 30


def test_while_an_inbox_is_stuck_a_search_by_key_finds_old_runs_and_denies_none(rig):
    run = rig.ask(keyed("old"))
    rig.leave(keyed("new"))
    with rig.locked():
        for rig.seconds in 0.0, 3.0:
            with pytest.raises(TryAgain):
                rig.ask(FindRun("mail", "new", or_none=True))
        assert rig.ask(FindRun("mail", "old")) == run


@contextmanager
def failing_commits(monkeypatch):
    def fail(store):
        raise StoreError("I/O error")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "commit", fail)
        yield


def test_a_search_by_key_denies_no_run_that_a_failed_turn_has_left_in_the_inbox(rig, monkeypatch):
    rig.leave(keyed("k"))
    with failing_commits(monkeypatch):
        rig.engine.turn([], rig.now)
    with pytest.raises(StoreFailed):
        rig.ask(FindRun("mail", "k", or_none=True))

    rig.seconds = 1.0

    assert rig.ask(FindRun("mail", "k", or_none=True)) == 1


def test_a_clock_that_is_set_back_during_a_store_error_expires_nothing_early(rig, monkeypatch):
    with failing_commits(monkeypatch):
        rig.engine.turn([], rig.now)
    rig.leave(Enqueue("mail", [b""], Declared(), Options(expires_in=60)), called_at=NOON - 3600)

    [change] = rig.engine.turn([], Now(NOON - 3599, 1.0)).changes

    assert change.milestone == "queued"


def test_messages_to_a_finished_key_do_not_hold_up_their_inbox(rig):
    run = rig.ask(Enqueue("flow", [b"call"], Declared(), Options(unique="order")))
    rig.ask(ChangeRuns("cancel", Selector(ids=(run,))))
    rig.leave(*[Send("packed", b"\xc0", key=("flow", "order"))] * 20)
    assert rig.ask(enqueue(b"sent")) == run + 1
