"""This words notices, and the messages that carry them. What is wrong and why is the supervisor's to say."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sched_protocol.durations import MINUTE
from sched_protocol.records import Problem
from sched_protocol.text import clip, one_line, plural, printable

from .feed import Failure
from .incidents import Key, Notice

TITLES = {
    "store": ("The store refuses writes", "The store takes writes again"),
    "inbox": ("Enqueues are not getting out of an inbox", "The inboxes have no new trouble"),
    "boot": ("Workers cannot boot on {}", "Workers boot again on {}"),
    "no_worker": (
        "{} is not running: no worker has it, in a form that fits",
        "{} no longer waits for a worker",
    ),
    "hung": ("The schedule of {} is not running: a run hangs", "{} no longer hangs"),
    "crash_loop": ("{} is in a crash loop", "{} has stopped crashing"),
    "schedule": (
        "A schedule of {} is not running",
        "The schedules of {} can be read again, and fit its code",
    ),
    "starved": ("The schedule of {} is not running: its run cannot start", "{} no longer waits"),
    "sidecar": ("The {} keeps dying", "The {} has stopped dying"),
    "stalled": ("The supervisor does not answer", "The supervisor answers again"),
    "outage": ("The supervisor was down", ""),
    "failing": ("{} failed", ""),
    "missed": ("{} missed slots", ""),
}
"""Each kind has the title of its alert and, if all its ends are alike, that of its recovery."""
_OTHER_TITLES = ("{} has a problem", "The problem of {} is over")
_TEXTS = 10
_BODY_CHARACTERS = 4000
_DIGEST_LINES = 20
_DETAIL_CHARACTERS = (160, 110, 70, 40)


def of_problems(key: Key, problems: Sequence[Problem]) -> Notice:
    return Notice(title(key), _texts(problems))


def of_failure(key: Key, failure: Failure, age: float) -> Notice:
    subject = f"{failure.job} (schedule {failure.schedule})" if failure.schedule else failure.job
    if failure.kind == "failing":
        text = f"Run {failure.run} of {subject} failed for good: {failure.error}"
    else:
        text = f"Slots of {subject} were {failure.error}."
    when = f"That was at {utc(failure.at)}. " if age >= MINUTE else ""
    return Notice(title(key), f"{text}\n{when}See `sched show {failure.run}`.")


def streaks(problems: Sequence[Problem], schedule: str | None) -> str:
    """The notice has the error of `schedule` already, so a problem of that alone adds its count and start."""
    if [each.schedule or "" for each in problems] != [schedule or ""]:
        return _texts(problems)
    [problem] = problems
    if not (problem.since and problem.count and problem.count > 1):
        return ""
    count = plural(problem.count, "failure" if problem.kind == "failing" else "slot")
    return f"That makes {count} in a row, the first at {utc(problem.since.timestamp())}."


def title(key: Key) -> str:
    return TITLES.get(key.kind, _OTHER_TITLES)[0].format(key.subject)


def over(key: Key) -> Notice:
    good = TITLES.get(key.kind, _OTHER_TITLES)[1].format(key.subject)
    return Notice(f"Recovered: {good}", f"{good}.", good=True)


def recovered(key: Key) -> Notice:
    what = " from missed slots" if key.kind == "missed" else ""
    return Notice(f"{key.subject} recovered{what}", f"A run of {key.subject} has succeeded.", good=True)


def closed(key: Key, reason: str) -> Notice:
    """It is no longer a problem, though nothing is known to have been mended."""
    return Notice(f"Closed: {title(key)}", reason, good=True)


def _texts(problems: Sequence[Problem]) -> str:
    more = [f"`sched health` has {len(problems) - _TEXTS:,} more."] if len(problems) > _TEXTS else []
    return "\n".join([*(problem.text for problem in problems[:_TEXTS]), *more])


class Message(NamedTuple):
    """It is one notice or a digest of several, and has forms of every length, as services' limits vary."""

    notices: Sequence[Notice]
    footer: str = ""
    is_brief: bool = False
    """It has only the titles, in ASCII, for a service that does not take the rest."""

    @property
    def good(self) -> bool:
        return all(notice.good for notice in self.notices)

    @property
    def title(self) -> str:
        if len(self.notices) == 1:
            return self._safe(one_line(self.notices[0].title))
        recoveries = sum(notice.good for notice in self.notices)
        counts = {"alerts": len(self.notices) - recoveries, "recovered": recoveries}
        return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)

    def bodies(self) -> Iterator[str]:
        """The longest comes first. A digest gives up detail before it gives up names."""
        if len(self.notices) == 1 and not self.is_brief:
            yield from shortenings(self._safe(f"{self.notices[0].body}\n{self.footer}"), _BODY_CHARACTERS)
            return
        for detail in () if self.is_brief else _DETAIL_CHARACTERS:
            yield self._digest(_DIGEST_LINES, detail)
        for lines in range(_DIGEST_LINES, 1, -1):
            yield self._digest(lines, 0)
        yield from shortenings(self._digest(1, 0), _BODY_CHARACTERS)

    def _digest(self, count: int, detail: int) -> str:
        lines = []
        for title, body, _ in self.notices[-count:]:
            text = " ".join(body.split())
            text = text if len(text) <= detail else f"{text[: detail - 3]}..."
            lines.append(one_line(f"{title}: {text}" if detail else title))
        if earlier := len(self.notices) - len(lines):
            lines.append(f"And {earlier:,} earlier {'one' if earlier == 1 else 'ones'}.")
        return self._safe("\n".join([*lines, self.footer]))

    def _safe(self, text: str) -> str:
        text = printable(text).strip()
        return text.encode("ascii", "backslashreplace").decode() if self.is_brief else text


def shortenings(text: str, longest: int) -> Iterator[str]:
    length = min(len(text), longest)
    while length:
        yield clip(text, length)
        length = length * 19 // 20


def utc(at: float) -> str:
    """The reader's zone is not known."""
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"
