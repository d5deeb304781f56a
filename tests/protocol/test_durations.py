from datetime import UTC, date, datetime, timedelta

import pytest

from sched_protocol.durations import (
    format_duration,
    parse_rate,
    parse_size,
    positive_seconds,
    seconds,
    timestamp,
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0, 0),
        (1.5, 1.5),
        (timedelta(minutes=2), 120),
        ("250ms", 0.25),
        ("1h30m", 5400),
        (" 1H 30M\r\n", 5400),
        ("2 days", 172_800),
        ("1w", 604_800),
        ("1.1h", 3960),
        (".5", 0.5),
    ],
)
def test_durations_are_read_as_seconds(value, expected):
    assert seconds(value, "delay") == expected


@pytest.mark.parametrize(
    "value", [True, None, b"5", "", "s", "1h30", "1 30", "5s1m", "1m1m", "1y", "1,5h", "inf", float("nan")]
)
def test_what_is_not_a_duration_is_refused_by_name(value):
    with pytest.raises(ValueError, match="delay must be seconds"):
        seconds(value, "delay")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, "negative"),
        ("-5s", "negative"),
        (timedelta(-1), "negative"),
        (float("inf"), "100 years"),
        (10**400, "100 years"),
        ("99999w", "100 years"),
        ("1M", "minutes or months"),
        ("0s", "longer than zero"),
    ],
)
def test_a_duration_out_of_range_or_ambiguous_is_refused(value, message):
    with pytest.raises(ValueError, match=f"timeout.*{message}"):
        positive_seconds(value, "timeout")


@pytest.mark.parametrize("text", ["0s", "1.5ms", "250ms", "1.5s", "1m", "1h30m", "1d1s", "400d"])
def test_a_formatted_duration_reads_back(text):
    assert format_duration(seconds(text, "it")) == text


def test_formatting_rounds_up_into_the_next_unit():
    assert [format_duration(0.9999999), format_duration(59.9999), format_duration(-90)] == [
        "1s",
        "1m",
        "-1m30s",
    ]


@pytest.mark.parametrize(
    ("text", "rate"),
    [("100/m", (100, 60)), ("5/10s", (5, 10)), (" 1 / Minute ", (1, 60)), ("2/d", (2, 86_400))],
)
def test_a_rate_is_a_count_and_a_period(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", ["100", 100, "/s", "0/s", "-1/s", "1.5/s", "1/0s", "1/month", "1/M"])
def test_a_bad_rate_is_refused(text):
    with pytest.raises(ValueError, match="rate"):
        parse_rate(text)


@pytest.mark.parametrize(("text", "size"), [("512MB", 2**29), ("1.5 GiB", 3 * 2**29), ("2k", 2048), (7, 7)])
def test_sizes_are_powers_of_1024(text, size):
    assert parse_size(text, "memory") == size


@pytest.mark.parametrize("text", ["", "MB", "0", "-1MB", "5XB", True, "9" * 25])
def test_a_bad_size_is_refused(text):
    with pytest.raises(ValueError, match="memory must be a size"):
        parse_size(text, "memory")


def test_only_an_aware_datetime_has_a_timestamp():
    assert timestamp(datetime(1970, 1, 2, tzinfo=UTC), "at") == 86_400
    with pytest.raises(ValueError, match="at is a naive datetime"):
        timestamp(datetime(1970, 1, 2), "at")
    with pytest.raises(ValueError, match="at must be a datetime"):
        timestamp(date(1970, 1, 2), "at")
