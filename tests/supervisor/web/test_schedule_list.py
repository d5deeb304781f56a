"""The list of schedules, in real Chromium."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from sched_jobs import cron, every, once
from sched_protocol.schedules import weekends
from tests.harness import Supervisor, wait_until
from tests.supervisor.web.site import Site, press
from tests.supervisor.web.troubled import TROUBLED_JOBS, pattern, read_in

TENANTS = [f"tenant-{number:03}" for number in range(100)]
NAMES = "tbody .name"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    supervisor = Supervisor(tmp_path_factory.mktemp("site"))
    with closing(supervisor), closing(Site(supervisor, TROUBLED_JOBS, TZ="Asia/Shanghai")) as site:
        client = site.client
        for tenant in TENANTS:
            client.schedule("jobs.sync", tenant, every("1d"), args=(f"{tenant}@shop.example",))
        yield site


def test_a_job_with_many_schedules_leads_to_pages_that_list_each_once(site, page, visit):
    visit("/job", name="jobs.sync")
    page.get_by_role("link", name="Search all 100").click()
    expect(page.locator(NAMES)).to_have_text(TENANTS[:50])
    page.get_by_role("link", name="Next", exact=True).click()
    expect(page.locator(NAMES)).to_have_text(TENANTS[50:])
    assert page.get_by_role("link", name="Next", exact=True).count() == 0


def test_a_schedule_is_found_by_its_argument_and_paused_and_resumed_alone(site, page, visit):
    visit("/schedules")
    page.get_by_label("Find a schedule").fill("077@SHOP")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_text(
        [pattern("tenant-077 … Every 1d 'tenant-077@shop.example'")]
    )
    press(page, "Pause")
    expect(page.locator("[data-label=Next]")).to_have_text("paused")
    assert [each.name for each in site.client.schedules() if each.paused] == ["tenant-077"]
    visit("/")
    page.locator("#some-paused").get_by_role("link", name="1 schedule").click()
    expect(page.locator(NAMES)).to_have_text(["tenant-077"])
    press(page, "Resume")
    expect(page.locator(".empty")).to_contain_text("No schedule matches")


def test_a_failing_schedule_shows_its_streak_and_leads_to_its_runs(site, page, visit):
    site.client.schedule("jobs.noisy0", "often", every("50ms"))
    wait_until(lambda: len(site.client.runs(job="jobs.noisy0", state="failed")) > 1)
    site.client.pause("jobs.noisy0")
    manual = site.client.enqueue("jobs.noisy0")
    visit("/schedules", state="failing")
    expect(page.locator("[data-label=Last]")).to_have_text(
        [pattern("failed … failed in a row, since … ValueError: noise")]
    )
    expect(page.locator("tbody")).to_contain_text("The job is paused.")
    page.locator("tbody").get_by_role("link", name="Runs").click()
    expect(page.locator("tbody")).to_contain_text("ValueError: noise")
    assert page.locator(f"tbody [data-key='{manual.id}']").count() == 0


def test_slots_are_in_the_readers_zone_with_the_schedules_own_beside_them(site, page, visit):
    site.client.schedule("jobs.tick", "berlin", cron("0 3 * * MON", "Europe/Berlin"))
    site.client.schedule("jobs.tick", "local", cron("0 3 * * MON"))
    site.client.schedule("jobs.tick", "single", once(datetime(2090, 1, 2, 3, tzinfo=UTC)))
    read_in(page, "America/Chicago")
    visit("/schedules", job="jobs.tick")
    expect(page.locator(".heading").first).to_contain_text("Times are in America/Chicago")
    expect(page.locator("tbody tr")).to_have_text(
        [
            pattern("berlin … Sun … Mon 03:00 Europe/Berlin"),
            pattern("local … (Asia/Shanghai) … Sun … Mon 03:00 Asia/Shanghai"),
            pattern("single … Once, at 2090-01-01 21:00:00 America/Chicago"),
        ]
    )


def test_a_calendar_says_which_day_it_leaves_out(site, page, visit):
    later = datetime.now(UTC) + timedelta(days=2)
    saturday = (later + timedelta(days=(5 - later.weekday()) % 7)).replace(hour=0, minute=0, second=0)
    rule = cron("0 9 * * *", "UTC", skip=weekends(), start=saturday)
    site.client.schedule("jobs.noisy1", "weekdays", rule)
    visit("/schedules", job="jobs.noisy1", schedule="weekdays")
    expect(page.locator("tbody tr")).to_have_text([pattern(f"except … {saturday:%a %d %b} is left out")])


@pytest.mark.parametrize(
    ("query", "code", "cause"),
    [
        ("state=late", 400, "all, failing, paused"),
        ("job=jobs.synk", 404, "jobs.synk"),
        ("job=%00", 400, "job"),
    ],
)
def test_a_bad_filter_is_refused_with_its_cause(site, query, code, cause):
    answer = site.http.get(f"/schedules?{query}")
    assert (answer.status_code, cause in answer.text) == (code, True), answer.text
