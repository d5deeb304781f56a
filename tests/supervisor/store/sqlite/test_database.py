import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sched_protocol.limits import MIB
from sched_supervisor.core.store import Room
from sched_supervisor.store import StoreError
from sched_supervisor.store.backup import backup
from sched_supervisor.store.sqlite import disk
from sched_worker.system.pid_lock import LockError, PidLock
from tests.harness import ROOT
from tests.supervisor.store.samples import add, counts, finish, ids


@pytest.fixture
def url(tmp_path):
    return str(tmp_path / "sched.db")


def test_a_path_that_is_too_long_for_sqlite_is_refused_with_the_way_out(opener, tmp_path):
    folder = tmp_path.joinpath(*["deep" * 50] * 3)
    folder.mkdir(parents=True)
    with pytest.raises(StoreError, match=r"too long for SQLite.*--store"):
        opener(str(folder / "sched.db"))


def test_a_new_store_is_private_and_durable(opener, tmp_path):
    store = opener(None)
    add(store)
    store.commit()
    assert (store.is_new, store.shared, store.label) == (True, False, str(tmp_path / "sched.db"))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    pragmas = {"journal_mode": "wal", "synchronous": 2, "fullfsync": 1, "auto_vacuum": 2, "user_version": 2}
    assert {name: store.database.read(f"PRAGMA {name}")[0][0] for name in pragmas} == pragmas


@pytest.mark.parametrize("form", ["{}", "sqlite://{}", " SQLite:///{}\r\n"])
def test_a_store_is_named_by_a_path_or_a_url(opener, tmp_path, form):
    path = tmp_path / "new folder" / "what?#%41.db"
    assert opener(form.format(path)).label == str(path)
    assert path.exists()


@pytest.mark.parametrize("name", [":memory:", "sqlite:///:memory:"])
def test_a_store_in_memory_makes_no_files(opener, tmp_path, name):
    assert ids(add(opener(name))) == ids(add(opener(name))) == [1]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "name", ["mysql://me:hunter2@db/x", "host=db password=hunter2", "postgresql:/me:hunter2@db"]
)
def test_other_names_are_refused_without_repeating_their_password(opener, name):
    with pytest.raises(StoreError, match="postgresql://") as refusal:
        opener(name)
    assert "hunter2" not in str(refusal.value)


def test_a_second_supervisor_is_refused_with_the_first_ones_pid(store, opener, url, tmp_path):
    (tmp_path / "link").symlink_to(url)
    with pytest.raises(StoreError, match=rf"pid {os.getpid()}\b"):
        opener(str(tmp_path / "link"))
    store.close()
    assert not opener(url).is_new


def test_a_lock_that_cannot_be_made_names_the_cause(tmp_path):
    with pytest.raises(LockError, match="No such file or directory"):
        PidLock(tmp_path / "missing" / "lock")


def test_a_kill_keeps_what_was_committed_and_frees_the_lock(opener, url):
    script = """if True:
        import os, sys
        from sched_supervisor.store import open_store
        from tests.supervisor.store.samples import add
        store = open_store(sys.argv[1], "")
        for count in (1500, 3):
            add(store, count)
            store.commit()
        add(store, 9)
        os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script, url], cwd=ROOT).returncode == -signal.SIGKILL
    store = opener(url)
    assert counts(store) == {("mail", "default", "ready"): 1503}
    assert ids(add(store)) == [1504]


def _execute(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(sql)


@pytest.mark.parametrize(
    ("harm", "report"),
    [
        (lambda path: _execute(path, "PRAGMA user_version = 99"), "format 99, which is newer"),
        (lambda path: _execute(path, "PRAGMA application_id = 0"), "not a store"),
        (lambda path: os.truncate(path, 0), "damaged"),
        (lambda path: os.truncate(path, 1), "damaged"),
        (lambda path: os.truncate(path, 8192), "damaged"),
        (lambda path: os.truncate(path, os.path.getsize(path) - 100), "damaged"),
        (lambda path: Path(path).write_bytes(b"rubbish " * 999), "damaged"),
    ],
)
def test_an_unusable_store_is_reported_and_left_untouched(store, opener, url, tmp_path, harm, report):
    add(store, 500)
    store.commit()
    store.close()
    harm(url)
    before = Path(url).read_bytes()
    with pytest.raises(StoreError, match=report):
        opener(url)
    assert Path(url).read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["sched.db", "sched.db.lock", "sched.db.spare"]


@pytest.mark.parametrize("suffix", ["-wal", "-redo"])
def test_a_log_without_its_store_is_not_taken_for_a_fresh_start(opener, url, suffix):
    Path(url + suffix).write_bytes(b"log")
    with pytest.raises(StoreError, match="is missing"):
        opener(url)


def test_a_turn_that_only_reads_writes_nothing(store, url):
    before = Path(f"{url}-wal").read_bytes()
    assert store.lanes.heads() == []
    store.commit()
    store.tidy()
    assert Path(f"{url}-wal").read_bytes() == before


def test_a_write_that_fails_loses_nothing_and_the_store_recovers(store, url):
    add(store, 5)
    store.commit()
    add(store, 2000, call=bytes(200))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(StoreError, match="disk"):
            store.commit()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store.reload()
    assert ids(add(store)) == [6]
    store.commit()
    assert counts(store) == {("mail", "default", "ready"): 6}


def test_space_that_is_free_inside_the_file_counts_as_room(store, monkeypatch):
    runs = add(store, 20, call=bytes(MIB))
    store.commit()
    store.database.read("PRAGMA wal_checkpoint")
    monkeypatch.setattr(disk, "space", lambda folder: Room(50 * MIB, 64 * MIB))
    store.keep_alive()
    assert store.room(0) == (50 * MIB, 64 * MIB)
    store.runs.delete(runs)
    store.commit()
    assert store.room(0).free >= 70 * MIB


def test_the_space_of_deleted_runs_goes_back_to_the_disk_in_the_next_turn(store, url):
    runs = add(store, 5000, call=bytes(1900))
    store.commit()
    store.runs.delete(runs)
    store.commit()
    assert store.is_untidy
    assert os.path.getsize(url) > 9 * MIB
    store.tidy()
    assert not store.is_untidy
    assert os.path.getsize(url) < 2 * MIB


def test_a_long_free_list_that_a_store_brings_along_goes_back_at_its_start(store, reopen, url):
    runs = add(store, 80, call=bytes(MIB))
    add(store)
    store.commit()
    store.runs.delete(runs)
    store.commit()
    store = reopen(store)
    assert os.path.getsize(url) < MIB
    assert store.database.read("PRAGMA auto_vacuum") == [(2,)]
    assert counts(store) == {("mail", "default", "ready"): 1}


def test_an_old_sqlite_is_refused_with_the_version_that_is_needed(opener, url, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.26.0")
    with pytest.raises(StoreError, match=r"has SQLite 3\.26\.0, and a store needs 3\.33 or later"):
        opener(url)
    assert list(tmp_path.iterdir()) == []


def test_a_backup_of_a_live_store_holds_what_was_committed(store, opener, url, tmp_path):
    target = tmp_path / "backup.db"
    backup(url, target)
    finish(store, add(store, 3)[:1])
    store.commit()
    add(store)
    command = "import sys; from sched_supervisor.store.backup import backup; backup(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", command, url, target], check=True)
    store.commit()
    assert target.stat().st_mode & 0o777 == 0o600
    restored = opener(str(target))
    assert counts(restored) == {("mail", "default", "ready"): 2, ("mail", "default", "succeeded"): 1}
    assert restored.database.read("PRAGMA auto_vacuum") == [(2,)]


@pytest.mark.parametrize(
    ("source", "target", "report"),
    [
        ("sched.db", "sched.db", "own store"),
        ("sched.db", "sched.db-wal", "own store"),
        ("sched.db", "sched.db-redo", "own store"),
        ("sched.db", "sched.db.lock", "own store"),
        ("sched.db", "sched.db.spare", "own store"),
        ("sched.db", "notes.txt", "not an earlier backup"),
        ("sched.db", ".", "not a file"),
        ("sched.db", "missing/backup.db", "No such file or directory"),
        ("missing.db", "backup.db", "no store file"),
        ("postgresql://db/app", "backup.db", "pg_dump"),
    ],
)
def test_a_backup_that_would_do_harm_is_refused(store, tmp_path, monkeypatch, source, target, report):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("mine")
    with pytest.raises(StoreError, match=report):
        backup(source, target)
    assert Path("notes.txt").read_text() == "mine"


def test_a_backup_does_not_replace_another_store_whose_supervisor_has_stopped(store, opener, url, tmp_path):
    other = tmp_path / "other.db"
    opener(str(other)).close()
    before = other.read_bytes()
    with pytest.raises(StoreError, match="not an earlier backup"):
        backup(url, other)
    assert other.read_bytes() == before
