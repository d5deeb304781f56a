"""Forms on which crons disagree are refused here, with what to write for each cron that they may be from.

Advice is a whole expression, so that following it cannot shift a field.
"""

import re
from collections import defaultdict
from contextlib import suppress
from typing import NoReturn

from sched_protocol.text import quoted

from .hashing import HASHED
from .syntax import DAY, MONTH, OPEN_STEP, WEEKDAY, Field, fields_of, listed, place, values_of

_QUARTZ = "Quartz or AWS"
_SPRING = "Spring"
_UNIX = "Kubernetes, Azure or croniter"
_ANY = ""
_WEEKS = {_QUARTZ: WEEKDAY._replace(low=1), _SPRING: WEEKDAY, _UNIX: WEEKDAY}
_YEARS = re.compile(r"[*?].*|[0-9]{4}.*")


def refuse_foreign_layout(text: str) -> None:
    """Refuse what is not just five or six fields: a year, a zone or an interval."""
    if text.lower() == "@reboot":
        raise ValueError("it names no time; use an @on_boot hook, or every(..., run_at_start=True)")
    if interval := re.fullmatch(r"(?i)@every\s+(.+)|rate\((\d+)\s+([mhd])[a-z]+\)", text):
        raise ValueError(f"it is an interval: use every({interval[1] or interval[2] + interval[3]!r})")
    if zoned := re.fullmatch(r"(?:CRON_)?TZ=(\S+)\s+(.+)", text):
        raise ValueError(f"the zone is not a field: write {zoned[2]!r}, with tz={zoned[1]!r}")
    wrapped = re.fullmatch(r"cron\((.*)\)", text.lower())
    words = (wrapped[1] if wrapped else text.lower()).split()
    if len(words) == 6 and ("?" in (words[2], words[4]) or re.match(r"[12][0-9]{3}", words[5])):
        if not _YEARS.fullmatch(words[5]):
            raise ValueError(f"here the second comes first: {_advice({_ANY: [words[5], *words[:5]]})}")
        _refuse_year(words)
    if len(words) == 7 and _YEARS.fullmatch(words[6]):
        _refuse_year(words)


def _refuse_year(words: list[str]) -> NoReturn:
    *others, year = words
    problem = "the last field is a year"
    readings = {"a cron that has the second first": others}
    notes = [] if year in ("*", "?") else [f"Keep it to the years {quoted(year)} with start= and end="]
    if "?" in (others[-3], others[-1]):
        with suppress(ValueError):
            others[-1] = _weekdays_by_name(others[-1], _QUARTZ)
        if len(others) == 5:
            problem += ", as on AWS, but here six fields start with the second"
            notes.append("AWS reads it in UTC unless it is given a zone, so set tz")
    elif len(others) == 6:
        readings["croniter"] = [others[5], *others[:5]]
        readings = {dialect: each for dialect, each in readings.items() if _fits(each)} or readings
    raise ValueError(". ".join([f"{problem}: {_advice(readings)}", *notes]))


def _fits(words: list[str]) -> bool:
    """Whether the words could be in the right fields, going by their single values."""
    try:
        for field, word in fields_of(words):
            if word.isdigit() or (word == "?" and field not in (DAY, WEEKDAY)):
                field.number(word)
    except ValueError:
        return False
    return True


def refuse_foreign_fields(words: list[str]) -> None:
    """Refuse the five or six fields if they mean something else in another cron, or only there."""
    day, _, weekday = words[-3:]
    if day == "?" and re.search(r"(?<!#)[0-9]", weekday) and not _has_hash([weekday]):
        _refuse_numbered_weekdays(words)
    for index, (field, word) in enumerate(fields_of(words)):
        items = word.split(",")
        for at, item in enumerate(items):
            if foreign := _foreign_item(item, field, "?" in (day, weekday)):
                problem, choices = foreign
                readings = {
                    dialect: _with(words, index, ",".join(_with(items, at, new)))
                    for dialect, new in choices.items()
                }
                raise ValueError(f"{place(item, field)} {problem}: {_advice(readings)}")
    if day[0] not in "*?" and weekday[0] not in "*?" and _is_from_a_cron_that_wants_both_days(words):
        _refuse_both_days(words)


def _with(parts: list[str], index: int, new: str) -> list[str]:
    return [*parts[:index], new, *parts[index + 1 :]]


def _foreign_item(item: str, field: Field, has_question_mark: bool) -> tuple[str, dict[str, str]] | None:
    """What is wrong with the item, and what stands for it in each dialect."""
    if item == "?" and field not in (DAY, WEEKDAY):
        return "belongs in one of the two day fields", {_ANY: "*"}
    if item == "$" and field is DAY:
        return "is spelled otherwise here", {_ANY: "l"}
    if re.fullmatch(r"w[0-9]+", item) and field is DAY:
        return "is spelled otherwise here", {_ANY: f"{item[1:]}w"}
    if re.fullmatch(r"/[0-9]+", item):
        return "has no start", {_ANY: f"*{item}"}
    if item == "l" and field is WEEKDAY:
        return "is Saturday in Quartz, and no month's last", {_ANY: "sat"}
    if random := re.fullmatch(r"(?:r(?:\((\w+)-(\w+)\))?|(\w*)~(\w*))(/[0-9]+)?", item):
        low, high = random[1] or random[3], random[2] or random[4]
        bounds = f"({low or field.low}-{high or field.high})" if low or high else ""
        return "is random, and would change at each start", {_ANY: f"h{bounds}{random[5] or ''}"}
    if hashed := HASHED.fullmatch(item):
        once = {"Jenkins": item.partition("/")[0], "croniter": hashed[1] or "*"}
        return ("differs between crons", once) if hashed[2] and int(hashed[2]) == 1 else None
    if has_question_mark and field is MONTH and re.fullmatch(r"[a-z-]+/[0-9]+", item):
        choices = {"Quartz": item.partition("/")[0], "another cron": _wrapped(values_of(item, MONTH), MONTH)}
        return "has a step that Quartz ignores", choices
    if OPEN_STEP.fullmatch(item):
        choices = _open_steps(item, field)
        return ("differs between crons", choices) if choices else None
    if re.fullmatch(r"(?!l-)\w+-\w+(/[0-9]+)?", item) and not (values := values_of(item, field)):
        swapped = re.sub(r"(\w+)-(\w+)", r"\2-\1", item)
        return "runs backwards", {"a cron that wraps round": _wrapped(values, field), "Azure": swapped}
    return None


def _open_steps(item: str, field: Field) -> dict[str, str]:
    """The readings of an item such as `1/2`, unless it has only one."""
    start, step = item.split("/")
    if field is WEEKDAY:  # The week ends on Sunday in Spring, and on Saturday elsewhere.
        choices = {dialect: _weekdays_by_name(item, dialect) for dialect in (_SPRING, _UNIX)}
        return choices if len(set(choices.values())) > 1 else {}
    if field is DAY and not start.strip("0"):
        return {"Spring before 5.3": f"{step}/{step}", "a cron that counts from the 1st": f"1/{step}"}
    if field is MONTH and not start.strip("0"):
        return {_ANY: f"1/{step}"}
    return {}


def _wrapped(values: range, field: Field) -> str:
    """The values as a list. A range that runs backwards goes on through the field's end."""
    size = 7 if field is WEEKDAY else field.high - field.low + 1
    values = values or range(values.start, values.stop + size, values.step)
    text = listed((value - field.low) % size + field.low for value in values)
    return _named(text) if field is WEEKDAY else text


def _refuse_numbered_weekdays(words: list[str]) -> None:
    """If no dialect can read the field, the parser says what is wrong with it."""
    readings = {}
    for dialect in _WEEKS:
        with suppress(ValueError):
            readings[dialect] = [*words[:-1], _weekdays_by_name(words[-1], dialect)]
    if readings:
        raise ValueError(f"crons that have '?' number the weekdays differently: {_advice(readings)}")


def _weekdays_by_name(text: str, dialect: str) -> str:
    """The weekday field as the dialect reads it. Raises ValueError if it cannot."""
    if text in ("*", "?"):
        return text
    week = _WEEKS[dialect]
    days: list[int] = []
    in_month = []
    for item in text.split(","):
        if nth := re.fullmatch(r"(\w+)(l|#[1-5])|l(\w+)", item):
            day = (week.number(nth[1] or nth[3]) - week.low) % 7
            in_month.append(_named(str(day)) + (nth[2] or "l"))
        else:
            days += [(number - week.low) % 7 for number in _weekday_numbers(item, dialect)]
    return ",".join(filter(None, [_named(listed(days)), *in_month]))


def _weekday_numbers(item: str, dialect: str) -> range:
    if dialect == _QUARTZ:
        item = re.sub(r"^([a-z-]+)/.*", r"\1", "sat" if item == "l" else item)  # It ignores a name's step.
    elif dialect == _SPRING:
        item = re.sub(r"^sun(?=/)", "7", item.replace("*", "1-7"))
    elif OPEN_STEP.fullmatch(item):
        item = item.replace("/", "-6/")
    values = values_of(item, _WEEKS[dialect])
    return values or range(values.start, values.stop + 7, values.step)


def _is_from_a_cron_that_wants_both_days(words: list[str]) -> bool:
    """`H` is Jenkins's. Seconds, with a form that Debian's cron lacks, are Spring's or Azure's."""
    day, _, weekday = words[-3:]
    has_open_step = any(OPEN_STEP.fullmatch(item) for word in words for item in word.split(","))
    is_extended = has_open_step or re.search(r"w|l-", day) or re.search(r"\wl\b", weekday)
    return _has_hash(words) or (len(words) == 6 and bool(is_extended))


def _refuse_both_days(words: list[str]) -> NoReturn:
    *time, day, month, weekday = words
    if in_weeks := _in_weeks(day, weekday):
        advice = _advice({_ANY: [*time, "*", month, in_weeks]})
    else:
        advice = _advice({_ANY: [*time, day, month, "*"]}) + " and check the weekday in the job"
    raise ValueError(
        "Jenkins, Spring and Azure fire when both day fields match, and Debian's cron when either does. "
        f"For both, {advice}"
    )


def _in_weeks(day: str, weekday: str) -> str | None:
    """A weekday field that says both, if the days are whole weeks of the month, as `1-7` is the first."""
    try:
        dates = {date for item in day.split(",") for date in values_of(item, DAY)}
        days = {number % 7 for item in weekday.split(",") for number in values_of(item, WEEKDAY)}
    except ValueError:
        return None
    weeks = {(date + 6) // 7 for date in dates}
    if dates != {date for date in range(1, 32) if (date + 6) // 7 in weeks}:
        return None
    nth = (f"{_named(str(number))}#{week}" for number in sorted(days) for week in sorted(weeks))
    return weekday if len(weeks) == 5 else ",".join(nth)


def _has_hash(words: list[str]) -> bool:
    return any(HASHED.fullmatch(item) for word in words for item in word.split(","))


def _named(weekdays: str) -> str:
    return re.sub("[0-6]", lambda number: WEEKDAY.names.split()[int(number[0])][:3], weekdays)


def _advice(readings: dict[str, list[str]]) -> str:
    dialects = defaultdict(list)
    for dialect, words in readings.items():
        dialects[" ".join(words).upper()].append(dialect)
    if len(dialects) == 1:
        return f"write {next(iter(dialects))!r}"
    return "write " + ", or ".join(f"{expr!r} if it is from {', '.join(of)}" for expr, of in dialects.items())
