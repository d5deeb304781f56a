"""A cron pattern fires in a time zone by Debian's rule for turning wall-clock readings into instants.

A pattern with a wildcard minute or hour fires whenever the clock shows a match: twice in a repeated hour,
and not at all in a skipped one. Any other fires when the clock first reaches or passes a match.
"""

from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from math import floor

from sched_protocol.durations import DAY, YEAR
from sched_protocol.schedules.zones import FIRST_INSTANT, LAST_INSTANT, clock_changes, offset_at
from sched_protocol.text import quoted

from .hashing import spread as spread
from .pattern import Pattern, parse
from .wall_clock import LONGEST_WAIT_YEARS, count_matches, first_match

HORIZON = LONGEST_WAIT_YEARS * YEAR
"""A schedule that has no slot for this long has no more."""
CALENDAR_CYCLE = int(28 * YEAR)
"""Dates fall on the same weekdays again after this, so longer spans are estimated from one cycle."""
PRESENT_RULES = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
"""An instant from which zones follow today's rules. Validation starts here, so that it needs no clock."""

pattern_of = lru_cache(maxsize=16_384)(parse)


def check(expr: str, tz: tzinfo) -> None:
    """Raise ValueError unless the expression is well formed and ever fires."""
    if next_slot(expr, tz, PRESENT_RULES) is not None:
        return
    if next_slot(expr, UTC, PRESENT_RULES) is not None:
        raise ValueError(f"cron expression {quoted(expr)} never fires: clocks in {tz} skip all its times")
    raise ValueError(
        f"cron expression {quoted(expr)} never fires: that day of the month never comes in that month. "
        "For a job that runs only when enqueued, use @job without a schedule"
    )


def next_slot(expr: str, tz: tzinfo, after: float) -> float | None:
    """The first slot strictly later than `after`."""
    if after >= LAST_INSTANT:
        return None
    return _shared_first_slot(expr, tz, floor(max(after, FIRST_INSTANT)) + 1)


@lru_cache(maxsize=16_384)
def _shared_first_slot(expr: str, tz: tzinfo, start: int) -> float | None:
    slot = _first_slot(pattern_of(expr), tz, start)
    return None if slot is None else float(slot)


def _first_slot(pattern: Pattern, tz: tzinfo, start: int) -> int | None:
    horizon = start + HORIZON
    offset = offset_at(tz, start)
    reading = start + offset if pattern.follows_wall_clock else _first_new_reading(tz, start)
    match = first_match(pattern, reading)
    while match is not None and start < horizon:
        slot = max(match - offset, start)  # A match that the clock has skipped fires as the gap ends.
        change = next(clock_changes(tz, start, slot), None)
        if change is None:
            return slot
        start = change.at
        offset = change.after
        if pattern.follows_wall_clock:
            match = first_match(pattern, start + offset)
    return None


def _first_new_reading(tz: tzinfo, instant: int) -> int:
    """The lowest reading that the clock had not yet reached or passed before `instant`."""
    left_behind = (change.at + change.before for change in clock_changes(tz, instant - DAY, instant))
    return max([instant + offset_at(tz, instant - 1), *left_behind])


@lru_cache(maxsize=1024)
def span(expr: str, tz: tzinfo, start: int, stop: int, keep: int) -> tuple[int, tuple[float, ...], bool]:
    """Count the slots from `start` to just before `stop`. Returns (count, the last `keep`, is exact)."""
    pattern = pattern_of(expr)
    stop = min(stop, int(LAST_INSTANT))
    if stop <= start:
        return 0, (), True
    counted = min(stop - start, CALENDAR_CYCLE)
    count = _count(pattern, tz, stop - counted, stop) * (stop - start) // counted
    latest = _latest(pattern, tz, start, stop, keep, (stop - start) // max(count, 1)) if keep else ()
    return max(count, len(latest)), latest, counted == stop - start


def _count(pattern: Pattern, tz: tzinfo, start: int, stop: int) -> int:
    if pattern.follows_wall_clock:
        count = 0
        offset = offset_at(tz, start)
        for change in clock_changes(tz, start, stop):
            count += count_matches(pattern, start + offset, change.at + offset)
            start = change.at
            offset = change.after
        return count + count_matches(pattern, start + offset, stop + offset)
    count = count_matches(pattern, _first_new_reading(tz, start), _first_new_reading(tz, stop))
    for at, before, after in clock_changes(tz, start - 1, stop - 1):
        if after > before:  # The matches in a gap and at its end make one slot between them.
            count -= max(0, count_matches(pattern, at + before, at + after + 1) - 1)
    return count


def _latest(pattern: Pattern, tz: tzinfo, start: int, stop: int, keep: int, pace: int) -> tuple[float, ...]:
    """Find a window before `stop` that holds just `keep` slots, or all there are, and step through it."""
    whole = stop - start
    narrow = 0
    wide = min(whole, max(pace, 1) * keep)
    while (held := _count(pattern, tz, stop - wide, stop)) < keep and wide < whole:
        narrow = wide
        wide = min(whole, wide * 2)
    while held > keep:
        middle = (narrow + wide) // 2
        if (count := _count(pattern, tz, stop - middle, stop)) < keep:
            narrow = middle
        else:
            wide = middle
            held = count
    slots: list[float] = []
    start = stop - wide
    while len(slots) < held and (slot := _first_slot(pattern, tz, start)) is not None:
        slots.append(float(slot))
        start = slot + 1
    return tuple(slots)
