"""These records say how the work is going: problems, activity and meters."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from .jobs import JobInfo, ScheduleInfo
from .runs import RunInfo

ProblemKind = Literal[
    "store",
    "boot",
    "no_worker",
    "hung",
    "crash_loop",
    "schedule",  # cannot be read, does not fit its job, or lacks its holidays
    "starved",  # a schedule loses slots behind a run that cannot start
    "late",  # a schedule's run has waited long for a worker, though no slot is lost yet
    "sidecar",  # the dashboard or the notifier keeps dying
    "failing",  # the last run of a schedule failed, or the last enqueued run of a job
    "missed",  # slots got no run as the supervisor was away, or theirs expired, and none has succeeded since
    "outage",  # no supervisor served for a while, within the last hour
]
_WARNINGS = ("crash_loop", "late", "failing", "missed", "outage")

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
"""Upper bounds of a Histogram, in seconds."""


class Problem(Struct, frozen=True):
    kind: ProblemKind
    subject: str
    text: str
    """Whole sentences, which say all that the fields below do, with lengths of time in place of times."""
    job: str | None = None
    schedule: str | None = None
    since: datetime | None = None
    count: int | None = None
    """How many in a row: failed runs, lost slots or deaths."""
    run: int | None = None
    """The run to look at."""
    cause: str | None = None

    @property
    def is_warning(self) -> bool:
        """A warning does not fail `sched health`, as the scheduler itself works."""
        return self.kind in _WARNINGS


class Explanation(Struct, frozen=True, kw_only=True):
    job: JobInfo
    schedules: list[ScheduleInfo]
    """Only those that are due soonest are listed."""
    holds: list[str]
    """Sentences on what keeps the job from running now."""
    recent: list[RunInfo]
    problems: list[Problem] = []
    """Those of `health()` that concern the job. `holds` has all but the failing, missed, starved and late."""


Span = Literal["5m", "1h", "24h", "7d"]


class Period(Struct, frozen=True, array_like=True):
    start: datetime
    seconds: float
    """For this much of it a supervisor served. With none, nothing is known of it."""
    succeeded: int
    failed: int
    ready: int
    """The most ready runs that were seen in it."""


class Outage(Struct, frozen=True):
    """No supervisor served between these times."""

    start: datetime
    end: datetime


class Activity(Struct, frozen=True):
    step: float
    """The seconds in a period."""
    periods: list[Period]
    """There are 60, oldest first. The last is under way."""
    outages: list[Outage]
    """Those that ended within the periods, oldest first."""


class Histogram(Struct):
    counts: list[int]
    """There is one for each of BUCKETS, and a last one for all above them."""
    sum: float


class JobMeter(Struct):
    """A meter counts one job's runs and attempts since the supervisor started."""

    runs: dict[str, int]
    """The keys are final states."""
    attempts: dict[str, int]
    """The keys are endings."""
    lateness: Histogram
    wait: Histogram
    duration: Histogram
