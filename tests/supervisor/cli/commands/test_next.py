import json

import pytest

SPRING, AUTUMN = "2025-03-08T12:00Z", "2025-11-01T12:00Z"


def test_an_expression_is_described_and_listed_with_no_supervisor(cli):
    shown = cli("next", "30 2 * * MON-FRI", "--tz", "Asia/Tokyo", "--from", SPRING, "-n", 2).stdout
    assert "Monday through Friday (Asia/Tokyo)" in shown
    assert "Mon 2025-03-10 02:30:00+09:00" in shown
    assert "Tue 2025-03-11 02:30:00+09:00" in shown
    assert "Clocks" not in shown


@pytest.mark.parametrize(
    ("expr", "start", "effect"),
    [
        ("30 2 * * *", SPRING, "There is no 02:30 that day, so it fires once, at 03:00."),
        ("30 * * * *", SPRING, "does not fire in the skipped time"),
        ("01:30", AUTUMN, "01:30 comes twice that day, and it fires once, on the first pass."),
        ("0 * * * *", AUTUMN, "fires on both passes"),
        ("0 3 * * *", SPRING, "forward 1h on 2025-03-09, from 02:00 to 03:00. No slot falls in that time."),
        ("every 12h", SPRING, "counts real time"),
    ],
)
def test_it_says_what_a_clock_change_does(cli, expr, start, effect):
    assert effect in cli("next", expr, "--tz", "America/New_York", "--from", start).stdout


def test_json_has_the_slots_with_their_offsets(cli):
    shown = cli("next", "daily", "02:30", "America/New_York", "--from", SPRING, "-n", 2, "--json").stdout
    assert [slot["at"] for slot in json.loads(shown)] == [
        "2025-03-09T03:00:00-04:00",
        "2025-03-10T02:30:00-04:00",
    ]


def test_a_past_datetime_has_no_slot(cli):
    assert "No slot is coming" in cli("next", "2020-01-01T00:00Z").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["61 * * * *"], "minute"),
        (["0 0 30 2 *"], "never fires"),
        (["every 0s"], "longer than zero"),
        (["@daily", "--tz", "Mars/Olympus"], "unknown time zone"),
        (["2030-01-01T00:00"], "time zone"),
        (["@daily", "--from", "0001-01-01T00:00Z"], "between the years"),
        (["@daily", "--from", "2030-01-01"], "has no time zone"),
        (["@daily", "--from", "2025-03-09 02:30 America/New_York"], "skips or repeats"),
        (["@daily", "--from", "2025-11-02 01:30 America/New_York"], "skips or repeats"),
        (["@daily", "--from", "2025-11-02T01:30Z Asia/Tokyo"], "both an offset and a zone"),
    ],
)
def test_bad_input_is_refused_with_the_cause(cli, words, cause):
    assert cause in cli("next", *words, code=2).stderr


@pytest.mark.parametrize("name", ["reports.nightly", "2fa.expire", "daily"])
def test_a_name_is_taken_for_a_job(cli, name):
    assert "No supervisor" in cli("next", name, code=3).stderr
