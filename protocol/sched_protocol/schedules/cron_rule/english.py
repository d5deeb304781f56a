"""`describe` puts a cron pattern into English.

cron-descriptor words each part from the parsed values. The parts are joined here, because it reads two
restricted day fields by a rule of its own.
"""

from cron_descriptor import ExpressionDescriptor, Options  # type: ignore[import-untyped]

from sched_protocol.text import plural

from .pattern import LAST, Days, Pattern
from .syntax import listed

_OPTIONS = Options(locale_code="en_US", use_24hour_time_format=True, six_field_expression_has_seconds=True)
_MOST_TIMES_LISTED = 6


def describe(pattern: Pattern) -> str:
    example = "for example: a job's name chooses each H" if pattern.is_example else ""
    parts = _time(pattern), _days(pattern.days), _months(pattern.days), example
    return ", ".join(part for part in parts if part)


def _time(pattern: Pattern) -> str:
    seconds = pattern.seconds
    minutes = pattern.minutes
    hours = pattern.hours
    if len(hours) * len(minutes) * len(seconds) > _MOST_TIMES_LISTED:
        fields = f"{_cycle(seconds, 60)} {_cycle(minutes, 60)} {_cycle(hours, 24)}"
        return str(ExpressionDescriptor(f"{fields} * * *", _OPTIONS).get_description())
    endings = [""] if seconds == (0,) else [f":{second:02}" for second in seconds]
    *others, last = (f"{hour:02}:{minute:02}{end}" for hour in hours for minute in minutes for end in endings)
    return f"At {', '.join(others)} and {last}" if others else f"At {last}"


def _days(days: Days) -> str:
    dates = [day for day in days.of_month if day > 0]
    nth = [f"{day}L" if week == LAST else f"{day}#{week}" for day, week in days.nth_weekdays]
    by_date = []
    by_weekday = []
    if len(dates) < 31:
        by_date = [_worded(f"{listed(dates)} * *")] if dates else []
        by_date += [
            f"{'on ' if day == LAST else ''}{_day(day)} of the month" for day in days.of_month if day < 0
        ]
        by_date += [f"on {_weekday_near(day)} of the month" for day in days.weekdays_near]
    if len(days.weekdays) < 7:
        items = [listed(days.weekdays), *nth]
        by_weekday = ["on " + _worded(f"* * {item}").removeprefix("on ") for item in items if item]
    if days.either:
        return ", or ".join(by_date + by_weekday) if by_date and by_weekday else ""
    return ", but only ".join(" or ".join(ways) for ways in (by_date, by_weekday) if ways)


def _day(day: int) -> str:
    if day > 0:
        return f"day {day}"
    return "the last day" if day == LAST else f"{plural(LAST - day, 'day')} before the last day"


def _weekday_near(day: int) -> str:
    return {1: "the first weekday", LAST: "the last weekday"}.get(day) or f"the weekday nearest {_day(day)}"


def _months(days: Days) -> str:
    if len(days.months) == 12:
        return ""
    return "only in " + _worded(f"* {listed(days.months)} *").removeprefix("in ")


def _worded(date_fields: str) -> str:
    text: str = ExpressionDescriptor(f"0 0 0 {date_fields}", _OPTIONS).get_description()
    return text.removeprefix("At 00:00, ").removeprefix("only ")


def _cycle(values: tuple[int, ...], size: int) -> str:
    """A step only if it is even all the way round: `*/7` is not every 7 minutes across the hour."""
    step, uneven = divmod(size, len(values))
    if len(values) > 1 and not uneven and values == tuple(range(0, size, step)):
        return "*" if step == 1 else f"*/{step}"
    if len(values) > _MOST_TIMES_LISTED and not uneven and values == tuple(range(values[0], size, step)):
        return f"{values[0]}/{step}"
    return listed(values)
