"""The forms that POSIX allows in TZ, with the C library as the oracle."""

import time
from datetime import UTC, datetime

import pytest

from sched_protocol.schedules import cron
from sched_protocol.schedules.zones import offset_at, zone, zone_name

YEARS = range(*(int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2027, 2029)), 3600)


@pytest.fixture
def set_tz():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda value: (patch.setenv("TZ", value), time.tzset())
    time.tzset()


@pytest.mark.parametrize(
    "value",
    [
        *("", ":", ":Asia/Tokyo", ":/usr/share/zoneinfo/Asia/Tokyo", "EST5EDT"),
        *("UTC0", ":UTC0", "UTC+2", "JST-9", "IST-5:30", "<+0545>-5:45", "LMT-0:53:28"),
        "CET-1CEST,M3.5.0,M10.5.0/3",
        "AEST-10AEDT,M10.1.0,M4.1.0/3",
        "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0",
        "<-02>2<-01>,M3.5.0/-1,M10.5.0/0",
        "IST-2IDT,M3.4.4/26,M10.5.0",
        "AAA3BBB,J60,J300/1:30",
    ],
)
def test_the_local_zone_has_the_offsets_of_the_c_library(set_tz, value):
    set_tz(value)
    named = zone(zone_name(zone(None)))  # as a client gets it from a supervisor
    assert [at for at in YEARS if offset_at(named, at) != time.localtime(at).tm_gmtoff] == []


def test_summer_time_with_no_dates_has_those_of_the_united_states(set_tz):
    set_tz("AAA5BBB")
    assert all(offset_at(zone(None), at) == offset_at(zone("America/New_York"), at) for at in YEARS)


@pytest.mark.parametrize(
    "value",
    [
        "Nowhere",
        "UTC99",
        "CET-1CEST,M3.5.0",
        "CET-1CEST,M13.5.0,M10.5.0",
        "AAA3BBB,J59,J300",
        "AAA3BBB,59,300",
    ],
)
def test_anything_else_in_tz_is_refused(set_tz, value):
    set_tz(value)
    with pytest.raises(ValueError, match="cannot tell the local time zone"):
        zone(None)


def test_a_schedules_tz_takes_no_bare_rule_as_its_sign_would_mislead():
    with pytest.raises(ValueError, match="unknown time zone"):
        cron("@daily", "UTC+2")
