"""Stores that earlier releases really wrote open whole. See released/write.py for what is in them."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.model import Streak
from sched_supervisor.core.stages import PRUNABLE
from sched_supervisor.store import StoreError, migrations, schema
from sched_supervisor.store.backup import backup
from sched_supervisor.store.transfer import transfer
from tests.harness import TIMEOUT, wait_until
from tests.supervisor.store.released.write import JOBS, contents
from tests.supervisor.store.samples import add

FILES = ["clean", "crashed", "backup"]


class Released:
    """One of the stores, unpacked for a test. `runs` and `named` are as its own release's client saw them."""

    def __init__(self, kind, folder, request):
        with tarfile.open(JOBS.with_name("format-1.tar.gz")) as archive:
            for member in archive:
                if member.isfile() and member.name.startswith(f"{kind}/"):
                    (folder / Path(member.name).name).write_bytes(archive.extractfile(member).read())
        seen = json.loads((folder / "contents.json").read_text())
        self.kind, self.url = kind, str(folder / "sched.db")
        self.named, self.schedules = seen["named"], seen["schedules"]
        self.runs = {int(run): details for run, details in seen["runs"].items()}
        if kind == "postgres":
            self.url = request.getfixturevalue("postgres_url")
            with psycopg.connect(self.url) as connection:
                connection.execute((folder / "dump.sql").read_text())


@pytest.fixture
def released(request, tmp_path_factory):
    return Released(request.param, tmp_path_factory.mktemp("released"), request)


def of_kinds(*kinds):
    return pytest.mark.parametrize("released", kinds, indirect=True)


def stored_ids(store):
    return {run for (run,) in store.database.read("SELECT id FROM runs")}


@of_kinds(*FILES, "postgres")
def test_a_supervisor_shows_all_that_the_release_stored_and_goes_on_with_it(supervisor, released):
    shutil.copy(JOBS, supervisor.folder)
    client = supervisor.start("jobs", "--store", released.url, "--lease", "4s").client
    named = {name: client.get(run) for name, run in released.named.items()}

    now = contents(client)
    unset = {"options": {}, "paused": False, "last": None, "is_skipping": False, "hold": None}
    assert now["schedules"] == [each | unset for each in released.schedules]
    reasons = {int(run): details["status"].pop("reason") for run, details in now["runs"].items()}
    added = {"meta": {}, "steps": [], "is_workflow": False, "is_backfill": False, "is_stopping": False}
    added |= dict.fromkeys(
        ["unique", "expires_at", "parent", "waits_for", "wakes_at", "awaited_message", "timeout"]
    )
    assert all(type(details["status"].pop("arguments")) is str for details in now["runs"].values())
    for field, empty in added.items():
        assert all(details["status"].pop(field) == empty for details in now["runs"].values())
    assert {details["status"].pop("limit_key") for details in now["runs"].values()} == {None}
    attempts = [attempt for details in now["runs"].values() for attempt in details["status"]["history"]]
    assert all(not attempt.pop("error_types") for attempt in attempts)
    assert all(
        attempt.pop("due_at") is None or attempt["ending"] in ("succeeded", None, "interrupted")
        for attempt in attempts
    )
    assert reasons[released.named["dropped"]] == "cancelled_on_request"
    assert reasons[released.named["grandchild"]] == "parent_did_not_succeed"
    for run, details in released.runs.items():
        assert bool(reasons[run]) == (details["status"]["state"] in ("skipped", "cancelled"))
    unchanged = released.runs.keys() - {released.named["held"]}  # That one was running.
    assert {run: now["runs"][str(run)] for run in unchanged} == {run: released.runs[run] for run in unchanged}
    assert client.status().paused
    [failing] = [problem for problem in client.health() if problem.kind == "failing"]
    assert (failing.job, failing.run, failing.cause) == ("fragile", named["failed"].id, "ValueError: not yet")
    assert [key["name"] for key in supervisor.json("keys", "list")] == ["web"]
    assert client.using(unique="once").enqueue("echo", 0).id == named["delayed"].id

    for name in "go", "mended":
        (supervisor.folder / name).touch()
    client.resume()
    client.retry(named["failed"])
    wait_until(lambda: named["grandchild"].status().state == "succeeded")
    assert named["follower"].result(TIMEOUT) == "follower"
    states = {name: named[name].status().state for name in ("dropped", "waiting", "rated")}
    assert states == {"dropped": "cancelled", "waiting": "queued", "rated": "queued"}
    if released.kind == "postgres":
        new = [
            client.get(run.id)
            for run in client.runs()
            if run.id not in released.runs and run.schedule is None
        ]
        assert sorted(run.result(TIMEOUT) for run in new) == ["inbox 0", "inbox 1", "inbox 2"]


@of_kinds(*FILES, "postgres")
def test_the_counts_of_a_migrated_store_are_those_of_its_runs(released, opener):
    store = opener(released.url)
    assert sum(store.runs.counts.by_stage.values()) == len(released.runs)
    history = [run for run in store.runs.get(released.runs) if run.stage in PRUNABLE]
    assert store.runs.counts.history_bytes == sum(ROW_BYTES + run.size for run in history) > 100_000


@of_kinds("clean", "postgres")
def test_a_schedule_that_was_failing_before_the_upgrade_still_is(released, opener):
    slots = [
        ("echo", "tenant-7", "failed"),
        ("echo", "tenant-7", "succeeded"),
        ("echo", "tenant-7", "failed"),
        ("echo", "tenant-7", "failed"),
        ("echo", "tenant-7", "skipped"),
        ("echo", "removed", "failed"),
        ("leap_day", "", "failed"),
        ("leap_day", None, "undone"),
        ("leap_day", "", "succeeded"),
    ]
    is_postgres = released.kind == "postgres"
    with closing((psycopg if is_postgres else sqlite3).connect(released.url)) as connection:
        for run, (job, schedule, stage) in enumerate(slots, 1):
            name = "NULL" if schedule is None else f"'{schedule}'"
            connection.execute(
                f"UPDATE {'sched.' * is_postgres}runs SET job = '{job}', schedule = {name},"
                f" stage = '{stage}', finished_at = {run}, error = 'error {run}' WHERE id = {run}"
            )
        connection.commit()
    store = opener(released.url)
    assert store.streaks.all() == [Streak("echo", "failing", "tenant-7", 3, 2, 4, "error 4")]
    assert store.schedules.get("echo", ["tenant-7"])[0].last_run == (4, "failed", 4)
    assert store.schedules.get("leap_day", [""])[0].last_run == (9, "succeeded", 9)


@of_kinds("clean", "postgres")
def test_a_migrated_store_has_the_tables_and_indexes_of_a_new_one(released, opener):
    def layout(store):
        if store.shared:
            queries = [
                "SELECT indexdef FROM pg_indexes WHERE schemaname = 'sched'",
                """SELECT relname::text, relreplident::text, attname::text, atttypid, attnotnull, attcollation
                FROM pg_class JOIN pg_attribute ON attrelid = oid
                WHERE relnamespace = 'sched'::regnamespace AND relkind = 'r' AND attnum > 0""",
            ]
        else:
            queries = [
                "SELECT sql FROM sqlite_master WHERE type = 'index'",
                "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'",
            ]
        with closing(store):
            return {row for query in queries for row in store.database.read(query)}

    migrated = layout(opener(released.url))
    if released.kind == "postgres":
        with psycopg.connect(released.url) as connection:
            connection.execute("DROP SCHEMA sched CASCADE")
    assert migrated == layout(opener(released.url if released.kind == "postgres" else None))


@of_kinds("crashed", "backup", "postgres")
def test_a_kill_at_any_step_of_a_migration_leaves_a_store_that_opens_whole(released, opener):
    script = """if True:
        import os, sys
        from sched_supervisor.store import migrations, open_store
        url, step, statements = sys.argv[1], int(sys.argv[2]), migrations.statements
        die = lambda *_: os.kill(os.getpid(), 9)

        def until_the_step(*args, **options):
            yield from statements(*args, **options)[:step]
            if options["is_postgres"]:  # Its statements are sent together, so the server must end this one.
                yield "SELECT pg_terminate_backend(pg_backend_pid())"
            else:
                die()

        migrations.statements = until_the_step
        try:
            open_store(url, "")
        finally:
            die()"""
    steps = len(
        migrations.statements(
            1, dict.fromkeys(["integer", "real", "text", "bytes", "flag"], ""), is_postgres=True
        )
    )
    for step in [*range(0, steps, 6), steps]:
        killed = subprocess.run([sys.executable, "-c", script, released.url, str(step)])
        assert killed.returncode == -signal.SIGKILL
        assert format_of(released) == 1
    assert stored_ids(opener(released.url)) == released.runs.keys()
    assert format_of(released) == schema.FORMAT


def format_of(released):
    if released.kind == "postgres":
        with psycopg.connect(released.url) as connection:
            locks = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid <> pg_backend_pid()"
            found = connection.execute("SELECT format FROM sched.leader").fetchone()[0]
            wait_until(lambda: found > 1 or not connection.execute(locks).fetchone())
            return found
    with closing(sqlite3.connect(released.url)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


@of_kinds("crashed")
def test_a_redo_log_is_taken_in_once_and_removed(released, opener):
    redo = Path(f"{released.url}-redo")
    log = redo.read_bytes()
    opener(released.url).close()
    assert not redo.exists()
    redo.write_bytes(log)  # A kill right after the migration's commit leaves it.
    assert stored_ids(opener(released.url)) == released.runs.keys()
    assert not redo.exists()


@of_kinds("crashed")
def test_a_torn_last_record_costs_only_its_own_commit(released, opener):
    redo = Path(f"{released.url}-redo")
    log = redo.read_bytes()
    last = log.rindex(log[:8])
    redo.write_bytes(log[: last + 30])
    assert stored_ids(opener(released.url)) == released.runs.keys() - {max(released.runs)}


@of_kinds("crashed")
def test_a_damaged_redo_log_is_reported_and_nothing_is_changed(released, opener, tmp_path):
    redo = Path(f"{released.url}-redo")
    log = redo.read_bytes()
    redo.write_bytes(log[:30] + b"harm" + log[34:])
    for attempt in lambda: opener(released.url), lambda: backup(released.url, tmp_path / "copy.db"):
        with pytest.raises(StoreError, match=r"sched\.db-redo cannot be read"):
            attempt()
    redo.write_bytes(log)
    assert stored_ids(opener(released.url)) == released.runs.keys()


@of_kinds(*FILES)
def test_a_backup_before_the_upgrade_is_whole_and_can_go_back_to_the_release(released, opener, tmp_path):
    source, released.url = released.url, str(tmp_path / "copy.db")
    backup(source, released.url)
    assert format_of(released) == 1
    assert stored_ids(opener(released.url)) == released.runs.keys()


@of_kinds(*FILES)
def test_a_released_store_moves_to_postgres_and_is_left_as_it_is(released, opener, postgres_url):
    before = Path(released.url).read_bytes()
    assert transfer(released.url, postgres_url) == len(released.runs)
    assert Path(released.url).read_bytes() == before
    assert os.path.exists(f"{released.url}-redo") == (released.kind == "crashed")
    moved = opener(postgres_url)
    assert stored_ids(moved) == released.runs.keys()
    assert (add(moved)[0].id == max(released.runs) + 1) == (released.kind != "backup")


@of_kinds(*FILES, "postgres")
def test_ids_go_on_where_they_were_unless_the_store_is_a_backup_or_a_dump(released, opener):
    is_restored = released.kind in ("backup", "postgres")
    assert (add(opener(released.url))[0].id > max(released.runs) + 1) == is_restored


@of_kinds("postgres")
def test_a_released_store_opens_in_a_database_that_publishes_all_its_tables(released, opener):
    with psycopg.connect(released.url) as connection:
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    assert stored_ids(opener(released.url)) == released.runs.keys()
