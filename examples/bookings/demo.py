"""Runs the example under a supervisor, kills a busy worker, and shows that its run is not lost."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from sched_jobs import Client, Run

from bookings import jobs

GUESTS = 8
PATIENCE = 60
PROGRAMS = Path(sys.executable).parent


def main() -> None:
    for name in [name for name in os.environ if name.startswith(("SCHED_", "BOOKINGS_"))]:
        del os.environ[name]  # they may point at a supervisor that matters
    with TemporaryDirectory(prefix="bookings-") as folder, chdir(folder), supervisor():
        book_rooms()
        say("Reminding tomorrow's guests, and killing the worker in the middle of it")
        run = jobs.remind_guests.enqueue()
        killed_at = kill_worker_of(run)
        run.result(PATIENCE)
        gap = run.status().history[-1].started_at.timestamp() - killed_at
        say(f"The run started again on another worker {gap * 1000:.0f} ms later, and succeeded")
        sched("show", str(run.id))
        sched("logs", str(run.id))
        say("The dead worker has been replaced")
        sched("workers")
        say("Stopping")


@contextmanager
def supervisor() -> Iterator[None]:
    say("$ sched-supervisor --workers 4")
    with subprocess.Popen([PROGRAMS / "sched-supervisor", "--workers", "4"]) as process:
        try:
            client = Client(timeout=PATIENCE)
            for _ in polls("the workers did not boot"):
                if client.status().ready:
                    break
            yield
        finally:
            process.terminate()
    if process.returncode:
        sys.exit(f"The supervisor exited with status {process.returncode}.")


def book_rooms() -> None:
    say(f"Booking {GUESTS} rooms for tomorrow")
    tomorrow = (date.today() + timedelta(days=1)).isoformat()
    holds = jobs.hold.enqueue_many(
        (room, tomorrow, f"guest{room}@example.org") for room in range(1, GUESTS + 1)
    )
    for run in jobs.confirm.enqueue_many((hold.result(PATIENCE),) for hold in holds):
        run.result(PATIENCE)
    sched("jobs")


def kill_worker_of(run: Run[int]) -> float:
    """Returns the time of the kill."""
    for _ in polls("the run made no progress"):
        if run.status().progress:
            break
    pid = next(worker.pid for worker in Client().workers() if run.id in worker.runs)
    say(f"$ kill -9 {pid}")
    killed_at = time.time()
    os.kill(pid, signal.SIGKILL)
    return killed_at


def polls(failure: str) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
    sys.exit(f"The demo failed: {failure}.")


def sched(*arguments: str) -> None:
    say(f"$ sched {' '.join(arguments)}")
    subprocess.run([PROGRAMS / "sched", *arguments], check=True)


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


if __name__ == "__main__":
    main()
