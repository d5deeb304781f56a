"""Calendars on the command line."""

import doctest
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from sched_jobs import daily, every, weekends
from tests.harness import TIMEOUT, documented

RANGE = "--from", "2025-06-05T00:00Z", "--to", "2025-06-09T08:00Z"


@pytest.fixture
def store(served):
    yield lambda rule: served.client.schedule("jobs.echo", "stored", rule, args=(7,))
    served.client.unschedule("jobs.echo", "stored")


def test_next_shows_what_the_guide_does(cli):
    [block] = documented("reference/calendars.md", "console")
    command, _, expected = block.partition("\n")
    shown = cli(*shlex.split(command)[2:]).stdout
    assert doctest.OutputChecker().check_output(expected, shown, doctest.ELLIPSIS), shown


def test_next_takes_every_option_and_names_each_day_that_it_leaves_out(cli):
    flags = "--skip=fri,2027-03-27 --skip=holidays:DE-BY --start=2027-03-25T00:00Z --end=2027-03-30T12:00Z"
    shown = cli(
        "next", "02:30 Europe/Berlin", *flags.split(), "--jitter=5m", "--from=2027-01-01T00:00Z"
    ).stdout

    assert "except Fridays, DE-BY holidays and 2027-03-27, from 2027-03-25T01:00:00+01:00" in shown
    assert "delayed by up to 5m" in shown
    assert "Sun 2027-03-28 03:00:00+02:00" in shown
    assert (
        "Fri 2027-03-26  Good Friday, one of the DE-BY holidays\n  Sat 2027-03-27  a skipped date\n" in shown
    )
    assert "2027-03-31" not in shown


def test_next_names_a_past_day_whose_slot_is_still_to_come(cli):
    flags = "--skip=weekends", "--shift=next", "--from=2027-01-10T12:00Z", "-n1"
    assert (
        "Sat 2027-01-09  the weekend; moved to Mon 2027-01-11"
        in cli("next", "0 9 * * SAT UTC", *flags).stdout
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["08:00", "--skip=sometimes"], "it must be 'weekends'"),
        (["08:00", "--skip=holidays:XX"], "does not know XX holidays"),
        (["0 9 * * SAT", "--skip=weekends"], "has no slot"),
        (["2030-01-01T00:00Z", "--jitter=5m"], "a single datetime takes no"),
        (["jobs.echo", "--skip=weekends"], "--skip goes with an expression"),
    ],
)
def test_a_bad_calendar_names_the_cause(cli, words, message):
    assert message in cli("next", *words, code=2).stderr


def test_why_and_next_name_the_days_off_of_a_stored_schedule(cli, store):
    days = [datetime.now(UTC).date() + timedelta(days=number) for number in range(4)]
    store(every("1d", tz="UTC", skip=days))
    for command in ("why", "next"):
        assert f"stored: {days[2]:%a %Y-%m-%d}  a skipped date" in cli(command, "jobs.echo").stdout


def test_backfill_lists_the_slots_and_then_runs_them(cli, listing, served, store):
    store(daily("08:00", "UTC", skip=weekends()))
    assert "Would queue 3 runs of jobs.echo." in cli("backfill", "jobs.echo", *RANGE, "--dry-run").stdout
    assert served.client.runs(job="jobs.echo") == []

    slots = listing("backfill", "jobs.echo", *RANGE, "--schedule", "stored")
    assert [slot["at"] for slot in slots] == [f"2025-06-0{day}T08:00:00+00:00" for day in (5, 6, 9)]
    assert [served.client.get(slot["run"]).result(TIMEOUT) for slot in slots] == [[(7,), {}]] * 3
    assert "no schedule named" in cli("backfill", "jobs.echo", *RANGE, "--schedule", "other", code=2).stderr


def test_schedule_add_takes_a_calendar_beside_the_options_of_a_run(cli, served):
    flags = "--tz=UTC", "--skip=weekends", "--shift=next", "--jitter=5m", "--queue=mail"
    assert "except weekends" in cli("schedule", "add", "jobs.echo", "stored", "08:00", *flags).stdout
    [stored] = served.client.schedules("jobs.echo")
    served.client.unschedule("jobs.echo", "stored")

    assert stored.rule == daily("08:00", "UTC", skip=weekends(), shift="next", jitter="5m")
    assert stored.options.queue == "mail"


def test_schedule_add_reports_the_time_that_h_chose(cli, served):
    said = cli("schedule", "add", "jobs.echo", "stored", "H H * * *", "--tz=UTC").stdout
    [stored] = served.client.schedules("jobs.echo")
    served.client.unschedule("jobs.echo", "stored")

    assert f"At {stored.next_at:%H:%M} (UTC)." in said


def test_next_and_resume_say_that_a_schedule_is_still_paused(cli, store):
    store(every("1d"))
    cli("pause", "jobs.echo", "--schedule", "stored")

    assert "The schedule stored is paused" in cli("next", "jobs.echo").stdout
    assert "Another pause still holds" in cli("resume", "jobs.echo").stderr
    assert cli("resume", "jobs.echo", "--schedule", "stored").stderr == ""
