"""The job bodies that every system runs, and the traces that they leave for the measuring process.

A run counts when its body executes, a moment before any system has recorded it as finished.
Workers import this module, so it adds nothing to their start-up or memory but what the trial asks for.
"""

import os
import time

FOLDER = os.environ["BENCH_FOLDER"]  # private to one trial
SERVER_URL = os.environ.get("BENCH_SERVER_URL")  # the trial's own Redis or PostgreSQL
LINGER_SECONDS = 0.3

for module in os.environ.get("BENCH_IMPORTS", "").split():
    __import__(module)


def _open_trace(name):
    return os.open(os.path.join(FOLDER, name), os.O_RDWR | os.O_CREAT | os.O_APPEND)


_tally = _open_trace("tally")
_stamps = _open_trace("stamps")


def count():
    """The no-op job: one byte, so that the size of the file is the number of runs."""
    os.write(_tally, b".")


def stamp(due=0.0):
    """Record when and where a run started."""
    os.write(_stamps, b"%.6f %d %.6f\n" % (time.time(), os.getpid(), due))


def linger():
    """Stay long enough to be killed."""
    stamp()
    time.sleep(LINGER_SECONDS)


def occupy():
    """Keep a worker for the rest of the trial."""
    stamp()
    time.sleep(3600)


_BODIES = {"count": count, "stamp": stamp, "linger": linger, "occupy": occupy}


def perform(body, padding=None):
    """The one job that each system registers."""
    _BODIES[body]()


def counted():
    return os.fstat(_tally).st_size


class Stamp:
    def __init__(self, line):
        at, pid, due = line.split()
        self.at, self.pid, self.due = float(at), int(pid), float(due)


def stamps():
    return [Stamp(line) for line in os.pread(_stamps, os.fstat(_stamps).st_size, 0).splitlines()]
