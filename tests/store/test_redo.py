"""The redo log. A copy of an open store's files stands for what a crash leaves."""

import errno
import os
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

import pytest

from sched_supervisor.store import StoreError, redo, schema
from sched_supervisor.store.backup import backup
from sched_supervisor.store.transfer import transfer
from tests.store.samples import NOW, add, finish, plan


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "sched.db")


@pytest.fixture
def store(store):
    """With one run, and past its first commit, which is SQLite's own."""
    enqueue(store)
    return store


@pytest.fixture
def crash(url, tmp_path):
    numbers = count()

    def crash():
        copy = str(tmp_path / f"crashed-{next(numbers)}.db")
        for suffix in "", "-wal", "-redo":
            shutil.copy(url + suffix, copy + suffix)
        return copy

    return crash


def enqueue(store, times=1):
    for _ in range(times):
        add(store)
        store.commit()


def runs_in(store):
    return store.database.read("SELECT count(*) FROM runs")[0][0]


def runs_folded_into(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM runs").fetchone()[0]


def contents(store):
    return {
        table: sorted(map(repr, store.database.read(f"SELECT * FROM {table}"))) for table in schema.TABLES
    }


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_small_commit_is_synced_once_and_writes_no_page(store, url, crash, opener, monkeypatch):
    synced, pages = [], Path(f"{url}-wal").read_bytes()
    monkeypatch.setattr(redo, "sync", lambda descriptor: synced.append(os.pread(descriptor, 2**20, 0)))
    enqueue(store, 20)
    assert (len(synced), Path(f"{url}-wal").read_bytes()) == (20, pages)
    for number in 0, 19:  # as after a power cut, which leaves only what was synced
        Path(f"{(copy := crash())}-redo").write_bytes(synced[number])
        assert runs_in(opener(copy)) == number + 2


@pytest.mark.parametrize("seed", range(5))
def test_a_crash_leaves_exactly_what_was_committed(store, crash, opener, seed):
    random, twin = Random(seed), opener(":memory:")
    enqueue(twin)
    for step in range(400):
        size, call = random.choice([1, 1, 1, 3, 300]), random.randbytes(random.choice([0, 9, 9, 9, 3000]))
        ending = random.choices(["commit", "reload"], [12, 1])[0]
        for each in store, twin:
            if step % 50 == 0:
                each.tidy()
            runs = add(each, size, call=call, job="é'", alone=step % 2 == 0, priority=-step, timeout=step / 7)
            each.plans.put(plan(name=str(step % 5), next_at=NOW + step))
            each.runs.delete(finish(each, runs[1:])[2:])
            getattr(each, ending)()
        if step % 40 == 39:
            add(store)
            assert contents(opener(crash())) == contents(twin)
            store.reload()
    assert contents(store) == contents(twin)


def test_a_full_log_starts_over_and_its_old_records_are_not_repeated(store, url, crash, opener):
    for _ in range(300):
        add(store, call=bytes(2000))
        store.commit()
    assert os.path.getsize(f"{url}-redo") == 256 * 1024
    assert runs_folded_into(url) < runs_in(opener(crash())) == 301


def test_a_half_written_record_costs_only_its_own_commit(store, url, crash, opener):
    enqueue(store, 2)
    before = Path(f"{url}-redo").read_bytes()
    enqueue(store)
    after = Path(f"{url}-redo").read_bytes()
    changed = [place for place in range(4096) if before[place] != after[place]]
    for cut in *changed[1:20:3], changed[len(changed) // 2], changed[-1]:
        for torn in after[:cut] + before[cut:], before[:cut] + after[cut:]:
            Path(f"{(copy := crash())}-redo").write_bytes(torn)
            assert runs_in(opener(copy)) == 3


def test_a_torn_write_does_not_revive_a_record_of_an_earlier_epoch(store, url, crash, opener):
    enqueue(store, 3)
    store.tidy()
    store.commit()
    before = Path(f"{url}-redo").read_bytes()
    enqueue(store)
    after = Path(f"{url}-redo").read_bytes()
    for cut in range(1, 16):
        Path(f"{(copy := crash())}-redo").write_bytes(after[:cut] + before[cut:])
        assert runs_in(opener(copy)) == 4


def flip_a_bit(path, place):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, place)[0] ^ 1]), place)


def test_damage_before_the_last_record_is_reported_by_all_who_read_it(store, crash, opener, tmp_path):
    enqueue(store, 3)
    flip_a_bit(log := f"{(copy := crash())}-redo", 50)
    damaged = Path(log).read_bytes()
    for use in (
        opener,
        partial(backup, target=tmp_path / "saved.db"),
        partial(transfer, target="postgresql://"),
    ):
        with pytest.raises(StoreError, match=r"is damaged.*-redo.*move that file away"):
            use(copy)
    assert (Path(log).read_bytes(), (tmp_path / "saved.db").exists()) == (damaged, False)
    os.remove(log)
    assert runs_in(opener(copy)) == 1


def test_a_backup_that_meets_a_record_being_written_keeps_those_before_it(store, url, tmp_path, monkeypatch):
    enqueue(store)
    start = len(redo.read(url).rstrip(b"\0"))
    enqueue(store, 2)
    whole = redo.read(url)
    readings = [whole, whole[: start + 50] + bytes(50) + whole[start + 100 :]]
    monkeypatch.setattr(redo, "read", lambda path: readings.pop())
    backup(url, tmp_path / "backup.db")
    assert runs_folded_into(tmp_path / "backup.db") == 2


def test_a_store_opens_without_room_for_the_whole_log(store, url, crash, opener):
    store.close()
    with files_limited_to(200 * 1024):
        enqueue(opener(url), 3)
    assert runs_in(opener(crash())) == 4


def test_a_rollback_that_finds_even_the_last_record_damaged_reports_it(store, url):
    enqueue(store)
    flip_a_bit(f"{url}-redo", 50)
    with pytest.raises(StoreError, match="is damaged"):
        store.reload()


@pytest.mark.parametrize("logged_before", [0, 1])
def test_upkeep_in_the_middle_of_a_turn_neither_drops_nor_doubles_its_writes(
    store, crash, opener, logged_before
):
    store.runs.delete(add(store, 3000, call=bytes(2000)))  # so that there are pages to give back
    store.commit()
    enqueue(store, logged_before)
    store.database.write("UPDATE runs SET attempts = attempts + 1 WHERE id = 1")
    store.tidy()
    store.commit()
    assert store.runs.get([1])[0].attempts == opener(crash()).runs.get([1])[0].attempts == 1


def test_a_store_without_a_log_takes_in_the_one_that_a_crash_left(store, crash, opener):
    enqueue(store, 2)
    enqueue(opener(copy := crash(), logged=False))
    assert (runs_folded_into(copy), os.path.exists(f"{copy}-redo")) == (4, False)


def test_the_log_is_as_open_to_others_as_its_store(store, url, opener):
    store.close()
    os.chmod(url, 0o640)
    opener(url)
    assert os.stat(f"{url}-redo").st_mode & 0o777 == 0o640


def test_a_second_crash_keeps_what_the_first_one_left(store, crash, opener):
    enqueue(store, 2)
    first = crash()
    assert runs_in(opener(first)) == 3
    for suffix in "", "-wal", "-redo":
        shutil.copy(first + suffix, f"{first}.again{suffix}")
    assert runs_in(opener(f"{first}.again")) == 3


def test_sqlite_takes_a_commit_that_the_log_cannot_sync(store, url, crash, opener, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "Input/output error")

    enqueue(store)
    monkeypatch.setattr(redo, "sync", fail)
    enqueue(store)
    assert runs_folded_into(url) == runs_in(opener(crash())) == 3


def test_a_commit_that_fails_altogether_spares_those_in_the_log(store, url, crash, opener):
    enqueue(store, 2)
    with files_limited_to(1):
        with pytest.raises(StoreError, match="I/O error"):
            enqueue(store)
        store.reload()
        assert runs_in(store) == 3
    assert runs_in(opener(crash())) == 3
    enqueue(store)
    assert runs_folded_into(url) == 4


def test_a_close_that_cannot_fold_leaves_the_log(store, url, opener):
    enqueue(store, 2)
    with files_limited_to(1):
        store.close()
    assert runs_in(opener(url)) == 3


def test_a_closed_store_is_one_file(store, url, tmp_path):
    enqueue(store, 2)
    add(store)
    store.close()
    assert sorted(os.listdir(tmp_path)) == ["sched.db", "sched.db.lock"]
    assert runs_folded_into(url) == 3


def test_upkeep_shows_other_programs_all_that_is_committed(store, url):
    enqueue(store, 2)
    assert runs_folded_into(url) == 1
    store.tidy()
    store.commit()
    assert runs_folded_into(url) == 3


def test_a_short_statement_that_changes_many_rows_is_folded_at_once(store, url):
    runs = add(store, 2000)
    store.commit()
    store.runs.delete(runs)
    store.commit()
    assert runs_folded_into(url) == 1


def test_a_backup_of_a_crashed_store_has_its_log_and_takes_no_other(store, crash, opener, tmp_path):
    enqueue(store, 2)
    backup(crash(), tmp_path / "backup.db")
    enqueue(store)
    shutil.copy(tmp_path / "backup.db", restored := crash())
    os.remove(f"{restored}-wal")
    assert runs_folded_into(tmp_path / "backup.db") == runs_in(opener(restored)) == 3


def test_a_crashed_store_moves_to_postgres_with_its_log(store, crash, opener, postgres_url):
    enqueue(store, 2)
    copy = crash()
    before = [Path(copy + suffix).read_bytes() for suffix in ("", "-wal", "-redo")]
    assert transfer(copy, postgres_url) == 3
    assert [Path(copy + suffix).read_bytes() for suffix in ("", "-wal", "-redo")] == before
    assert runs_in(opener(postgres_url)) == runs_in(opener(copy)) == 3
