"""Has the installed release write the stores that later releases must open, and packs them into one archive.

Run it from the project's root with the release's own Python, which needs pytest and the `postgres` extra:

    python -m tests.supervisor.store.released.write tests/store/released/format-1.tar.gz

Beside each store, a JSON file tells what the release's own client saw in it.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psycopg

from sched_jobs import RunFailed, cron
from tests.harness import Supervisor, wait_until
from tests.postgres import running_postgres

JOBS = Path(__file__).with_name("jobs.py")
"""The tests must not import it, or its jobs would be defined in all of them."""
LATER = datetime(2999, 1, 1, tzinfo=UTC)


def contents(client):
    """All that a client can read of the runs and schedules, as plain data."""
    runs = {run.id: {"status": client.show(run), "logs": list(client.logs(run))} for run in client.runs()}
    return json.loads(msgspec.json.encode({"runs": runs, "schedules": client.schedules()}))


def fill(supervisor):
    """Returns the ids of the runs that the tests ask for by name."""
    client = supervisor.client
    supervisor.sched("keys", "add", "web", "--role", "client")
    client.schedule("echo", "tenant-7", cron("0 0 29 2 *", tz="Asia/Tokyo"), args=("tenant",))
    small, large = client.enqueue("echo", {"a": (1, 2)}), client.enqueue("echo", "x" * 50_000)
    for run in small, large, client.enqueue("talk"), client.enqueue("rated"):
        run.result()
    failed = client.enqueue("fragile")
    child = client.using(after=[failed]).enqueue("echo", "child")
    grandchild = client.using(after=[child]).enqueue("echo", "grandchild")
    dropped = client.using(after=[failed]).enqueue("echo", "dropped")
    client.cancel(dropped)
    with suppress(RunFailed):
        failed.result()
    delayed = client.using(at=LATER, unique="once").enqueue("echo", "delayed")
    named = {
        "failed": failed,
        "child": child,
        "grandchild": grandchild,
        "dropped": dropped,
        "delayed": delayed,
        "waiting": client.using(after=[small, delayed]).enqueue("echo", "waiting"),
        "rated": client.enqueue("rated"),
        "held": client.enqueue("held"),
    }
    wait_until(lambda: named["held"].status().state == "running")
    client.pause()
    named["follower"] = client.using(after=[named["held"]]).enqueue("echo", "follower")
    return {name: run.id for name, run in named.items()}


def note(folder, supervisor, named):
    folder.mkdir()
    (folder / "contents.json").write_text(json.dumps({"named": named, **contents(supervisor.client)}))


def write_sqlite(supervisor, out):
    named = fill(supervisor.start("jobs"))
    note(out / "backup", supervisor, named)
    supervisor.sched("backup", out / "backup" / "sched.db")

    for number in range(20):  # These are the last commits before the kill.
        supervisor.client.enqueue("echo", number)
    note(out / "crashed", supervisor, named)
    supervisor.kill()
    for path in supervisor.state.glob("sched.db*"):
        shutil.copy(path, out / "crashed")

    note(out / "clean", supervisor.restart(), named)
    supervisor.stop()
    shutil.copy(supervisor.state / "sched.db", out / "clean")


def write_postgres(supervisor, out):
    from . import jobs

    with running_postgres() as server:
        note(out / "postgres", supervisor, fill(supervisor.start("jobs", "--store", server.url())))
        supervisor.kill()
        with psycopg.connect(server.url()) as connection:
            for number in range(3):
                jobs.echo.using(connection=connection).enqueue(f"inbox {number}")
        dump = ["pg_dump", "--schema=sched", "--inserts", "--no-owner", server.url()]
        lines = subprocess.run(dump, check=True, capture_output=True, text=True).stdout.splitlines(True)
    sql = "".join(line for line in lines if not line.startswith(("\\restrict", "\\unrestrict", "--")))
    (out / "postgres" / "dump.sql").write_text(sql)


def main(archive):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        out.mkdir()
        for write in write_sqlite, write_postgres:
            with closing(Supervisor(Path(scratch, write.__name__))) as supervisor:
                shutil.copy(JOBS, supervisor.folder)
                write(supervisor, out)
        with tarfile.open(archive, "w:gz") as packed:
            for folder in out.iterdir():
                packed.add(folder, folder.name)


if __name__ == "__main__":
    main(sys.argv[1])
