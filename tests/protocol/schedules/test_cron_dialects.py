"""Advice is followed as a user would, and must then give the slots that the other cron means.

Each meaning is written in the plain forms, which the oracle checks.
"""

import re
from datetime import UTC, datetime

import pytest
from croniter import croniter

from sched_protocol.schedules import cron, every

START = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


def slots(expr, count=60):
    schedule, found = cron(expr, "UTC"), [START]
    for _ in range(count):
        found.append(schedule.next_slot(found[-1], 0))
    return found[1:]


def refusal(expr):
    with pytest.raises(ValueError, match="cron expression") as raised:
        cron(expr)
    return str(raised.value)


def as_advised(expr, dialect):
    """What a user of that cron ends up with. A refusal names one cause, so it may take several."""
    message = refusal(expr)
    for _ in range(4):
        choices = re.findall(r"'([^']+)' if it is from ([^']+)", message)
        if choices:
            (expr,) = (text for text, crons in choices if dialect in crons)
        else:
            expr = re.search(r"write '([^']+)'", message)[1]
        try:
            return cron(expr).expr
        except ValueError as error:
            message = str(error)
    pytest.fail(message)


@pytest.mark.parametrize(
    ("dialect", "expr", "meaning"),
    [
        ("AWS", "0 9 * * ? *", "0 9 * * *"),
        ("AWS", "cron(0/15 8-17 ? * MON-FRI *)", "*/15 8-17 * * 1-5"),
        ("AWS", "30 6 ? * 2-6 *", "30 6 * * 1-5"),
        ("AWS", "0 0 ? * * *", "0 0 * * *"),
        ("AWS", "0 18 ? * 6L *", "0 18 * * L5"),
        ("AWS", "0 3 ? * 3#2 *", "0 3 * * 2#2"),
        ("AWS", "0 3 ? * L *", "0 3 * * 6"),
        ("AWS", "0 8 L * ? *", "0 8 L * *"),
        ("Quartz", "0 0 12 1/1 * ? *", "0 12 * * *"),
        ("Quartz", "0 0 12 ? * 1,7 *", "0 12 * * 0,6"),
        ("Quartz", "0 0 12 ? * 1-7", "0 12 * * *"),
        ("Quartz", "0 0 12 ? * 6-2", "0 12 * * 5,6,0,1"),
        ("Quartz", "0 0 12 ? * 2/2", "0 12 * * 1,3,5"),
        ("Quartz", "0 0 12 ? * */2", "0 12 * * 0,2,4,6"),
        ("Quartz", "0 0 12 ? * MON-FRI/2", "0 12 * * 1-5"),
        ("Quartz", "0 0 12 ? * L", "0 12 * * 6"),
        ("Quartz", "0 0 12 1 JAN/3 ?", "0 12 1 1 *"),
        ("Quartz", "0 /20 * * * ?", "*/20 * * * *"),
        ("wraps round", "0 0 21-5/2 * * ? *", "0 21,23,1,3,5 * * *"),
        ("wraps round", "0 0 1 nov-feb *", "0 0 1 11,12,1,2 *"),
        ("Spring", "0 0 12 ? * 2-6", "0 12 * * 2-6"),
        ("Spring", "0 0 12 ? * 0-7", "0 12 * * *"),
        ("Spring", "0 0 12 ? * 5L", "0 12 * * L5"),
        ("Spring", "0 0 12 ? * */2", "0 12 * * 1,3,5,0"),
        ("Spring", "0 0 12 * * 1/2", "0 12 * * 1,3,5,0"),
        ("Spring", "0 0 0/12 8-14 * MON", "0 0,12 * * 1#2"),
        ("Spring", "0 0 12 1/1 * MON", "0 12 * * 1"),
        ("Spring before 5.3", "0 0 12 0/10 * ?", "0 12 10,20,30 * *"),
        ("Kubernetes", "0 12 ? * 1", "0 12 * * 1"),
        ("Kubernetes", "0 12 * * 1/2", "0 12 * * 1,3,5"),
        ("Kubernetes", "0 ? * * *", "0 * * * *"),
        ("Azure", "0 0 8 * * Tue/1", "0 8 * * 2-6"),
        ("Azure", "0 0 22-2 * * *", "0 2-22 * * *"),
        ("Jenkins", "H(5-5) 4 1-7,15-21 * 6-7", "5 4 * * 6#1,6#3,0#1,0#3"),
        ("Jenkins", "H/1 * * * *", "H * * * *"),
        ("cronie", "0~30 2 * * ~", "H(0-30) 2 * * H"),
        ("OpenBSD", "~/10 20~ * * *", "H/10 H(20-23) * * *"),
        ("Debian", "0 0 $ * *", "0 0 L * *"),
    ],
)
def test_advice_keeps_the_meaning(dialect, expr, meaning):
    assert slots(as_advised(expr, dialect), 20) == slots(meaning, 20)


@pytest.mark.parametrize(
    "expr",
    [
        "0 9 ? * 2-4",
        "0 9 ? * L5",
        "0 9 ? * 6-1",
        "0 9 * * 3/2",
        "0 9 W15 * *",
        "0 9 * * ? 30",
        "0 9 * * * 30 *",
    ],
)
def test_advice_for_croniter_gives_the_slots_that_croniter_does(expr):
    theirs = croniter(expr, START)
    assert slots(as_advised(expr, "croniter")) == [theirs.get_next() for _ in range(60)]


@pytest.mark.parametrize(
    "expr", ["0 9 ? * mon", "0 9 13 * ?", "5/20 1/7 2/9 2/5 *", "0 9 * * 0/2", "0 9 1W * *", "0 9 28W * *"]
)
def test_accepted_forms_mean_what_they_do_in_croniter(expr):
    theirs = croniter(expr, START)
    assert slots(expr) == [theirs.get_next() for _ in range(60)]


@pytest.mark.parametrize(
    ("expr", "advice"),
    [
        ("0 9 * * ? *", "year, as on AWS.*UTC.*tz"),
        ("0 9 1 1 * 2030", r"write '0 9 1 1 \*'. Keep it to the years '2030' with start= and end="),
        ("0 0 9 ? * 2 2030-2032", r"write '0 0 9 \? \* MON'. Keep it to the years '2030-2032'"),
        ("CRON_TZ=Asia/Tokyo 0 6 * * *", r"write '0 6 \* \* \*', with tz='Asia/Tokyo'"),
        ("H 4 13 * fri", r"both day fields.*write 'H 4 13 \* \*' and check the weekday in the job"),
    ],
)
def test_what_an_expression_cannot_say_is_advised_beside_it(expr, advice):
    assert re.search(advice, refusal(expr))


@pytest.mark.parametrize(
    ("expr", "seconds"), [("@every 1h30m", 5400), ("rate(5 minutes)", 300), ("rate(1 day)", 86_400)]
)
def test_an_interval_is_pointed_to_every(expr, seconds):
    assert every(re.search(r"every\('(.+)'\)", refusal(expr))[1]).interval == seconds


@pytest.mark.parametrize("expr", ["0 0 9 1 jul mon", "0 0 9 L april wed", "0 0 9 1 * Lwed", "0 9 1/10 * mon"])
def test_two_day_fields_stay_alternatives_unless_the_expression_shows_another_cron(expr):
    assert ", or on " in cron(expr).describe()
