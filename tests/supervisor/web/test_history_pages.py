"""The charts and the timeline across restarts, failovers, changes of the clock and a whole week."""

import time
from datetime import UTC, datetime, timedelta
from random import Random

from playwright.sync_api import expect

from sched_jobs import cron, every
from sched_protocol.durations import DAY, HOUR
from sched_protocol.jobs import JobSpec
from sched_protocol.pool.messages import JobsDefined, Outcome
from sched_supervisor.core.core import Settings
from sched_supervisor.inprocess.engine import InProcessEngine
from sched_supervisor.store import open_store
from tests.harness import wait_until
from tests.supervisor.web.site import Site
from tests.supervisor.web.troubled import TROUBLED_JOBS, open_page, pattern, read_in

REPORT = """
from sched_jobs import cron, job

@job(cron("0 */6 * * *", "UTC"), missed="skip")
def report():
    pass
"""


def set_time(set_clock, text):
    set_clock(round(datetime.fromisoformat(text).timestamp() - time.time()))


def times(page):
    page.get_by_text("Times", exact=True).click()
    return page.locator(".times li:visible > span")


def failures(page):
    return page.locator(".chart", has_text="Failures")


def fill_store(folder, start, end, failing_at=None):
    """Run the job of REPORT on a virtual clock."""
    folder.mkdir(mode=0o700, exist_ok=True)
    engine = InProcessEngine(open_store(None, str(folder)), Settings(), start, Random(0), {"worker": 1})
    spec = JobSpec("jobs.report", cron("0 */6 * * *", "UTC"), missed="skip")
    engine.offer([spec.name], JobsDefined("code", [spec]))
    for now in range(start, end + 1, HOUR):
        engine.move_to(now)
        for task in engine.take():
            ending, error = ("raised", "OSError: full") if now == failing_at else ("succeeded", None)
            engine.end(Outcome(task.run, task.attempt, ending, now, now, error=error))
    engine.close()


def test_failures_outlive_a_restart_and_the_outage_is_marked(supervisor, set_clock, page):
    site = Site(supervisor, TROUBLED_JOBS)
    site.client.schedule("jobs.tick", "often", every("1m"))
    for _ in range(6):
        site.finished("jobs.noisy0")
    supervisor.kill()
    set_clock(10 * 60)
    site = Site(supervisor, TROUBLED_JOBS)
    open_page(page, site, "/", range="1h")
    expect(failures(page).locator("figcaption")).to_have_text(pattern("Failures6 in the … with data"))
    expect(failures(page).locator(".gap.down")).to_be_visible()
    gaps = [pattern("Outage: no supervisor ran for 10m…, from … to "), pattern("No data before ")]
    expect(page.locator("#gaps li")).to_have_text(gaps)
    expect(page.locator("#attention")).to_contain_text("No supervisor served for 10m")
    open_page(page, site, "/timeline")
    expect(page.locator("#gaps li")).to_have_text(gaps)
    expect(page.locator(".lane .gap.down")).to_be_visible()


def test_the_charts_outlive_a_failover(new_supervisor, postgres_url, page):
    first = Site(new_supervisor(), TROUBLED_JOBS, SCHED_STORE=postgres_url)
    for _ in range(3):
        first.finished("jobs.noisy0")
    first.supervisor.stop()
    open_page(page, Site(new_supervisor(), TROUBLED_JOBS, SCHED_STORE=postgres_url), "/", range="24h")
    expect(failures(page).locator("b")).to_have_text("3")
    expect(page.locator("#gaps li").first).to_contain_text("Outage")


def test_a_paused_rule_is_drawn_at_its_slots_and_other_runs_are_not_slots(supervisor, set_clock, page):
    source = "from sched_jobs import job\n@job(missed='skip')\ndef burst(): pass"
    set_time(set_clock, "2030-01-07T11:59:10Z")
    site = Site(supervisor, source)
    site.client.pause("jobs.burst")
    site.client.schedule("jobs.burst", "five", cron("0-4 0-2 12 * * *", "UTC"))
    set_time(set_clock, "2030-01-07T12:02:20Z")
    read_in(page, "UTC")
    open_page(page, site, "/timeline", range="5m")
    groups = [f"Mon 07 12:0{minute}:00 to 12:0{minute}:04" for minute in range(3)]
    listed = times(page)
    expect(listed).to_have_text([f"5 held: {group}" for group in groups])
    site.client.resume("jobs.burst")
    site.finished("jobs.burst")
    expect(listed).to_have_text([f"5 missed: {group}" for group in groups])
    slot = datetime(2030, 1, 7, 12, 1, tzinfo=UTC)
    site.client.backfill("jobs.burst", slot, slot + timedelta(seconds=1), schedule="five")
    expect(listed.filter(has_text="backfill")).to_have_text("2 backfill: Mon 07 12:01:00 to 12:01:01")
    expect(page.locator(".cell .mark")).to_have_class(["mark missed"] * 3)


def test_the_axis_follows_the_readers_clocks_as_they_change_and_the_supervisors_as_it_is_set_back(
    supervisor, set_clock, page
):
    source = "from sched_jobs import job\n@job(missed='all')\ndef hourly(): pass"
    set_time(set_clock, "2030-10-26T23:30Z")
    site = Site(supervisor, source, TZ="Asia/Shanghai")
    site.client.schedule("jobs.hourly", "hourly", cron("0 * * * *"))
    set_time(set_clock, "2030-10-27T03:50Z")
    wait_until(lambda: site.client.status().runs["succeeded"] == 4)
    read_in(page, "Europe/Berlin")
    open_page(page, site, "/timeline", range="6h")
    notes = page.locator("footer.notes")
    expect(notes).to_contain_text("Europe/Berlin, where clocks go back 1h on 2030-10-27, from 03:00 to 02:00")
    expect(page.locator(".axis")).to_have_text(pattern("01:00 +0200…02:00 +0200…02:00 +0100…03:00 +0100"))
    listed = times(page).filter(has_text="ran")
    hours = zip((2, 2, 3, 4), range(8, 12), strict=True)
    expect(listed).to_have_text(
        [f"1 ran: Sun 27 0{here}:00:00 (Sun {own:02}:00 Asia/Shanghai)" for here, own in hours]
    )
    set_time(set_clock, "2030-10-27T02:20Z")
    expect(notes).to_contain_text("The supervisor's clock was set back")
    expect(listed).to_have_count(3)
    assert page.locator(".ahead .ran").count() == 0


def test_a_week_that_a_virtual_clock_filled_is_drawn_with_its_failure_and_its_outage(
    supervisor, set_clock, page
):
    monday = int(datetime(2030, 1, 7, tzinfo=UTC).timestamp())
    fill_store(supervisor.state, monday - HOUR, monday + 2 * DAY + HOUR, failing_at=monday + DAY)
    fill_store(supervisor.state, monday + 3 * DAY + HOUR, monday + 6 * DAY + HOUR)
    set_time(set_clock, "2030-01-13T01:00:30Z")
    site = Site(supervisor, REPORT)
    read_in(page, "UTC")
    open_page(page, site, "/", range="7d")
    expect(page.locator(".chart b")).to_have_text(["20", "1", "0"])
    outage = "Outage: no supervisor ran for 1d, from Wed 09 Jan 01:00:00 to Thu 10 Jan 01:00:00."
    expect(page.locator("#gaps li")).to_contain_text(["Outage", outage, "No data before Sun 06 Jan"])
    page.get_by_text("The charts in numbers").click()
    rows = page.locator("#periods tbody tr")
    assert sum(map(int, rows.locator("td:nth-child(2):not([colspan])").all_inner_texts())) == 20
    expect(rows.last).to_contain_text("no data")
    open_page(page, site, "/timeline", range="7d")
    expect(page.locator("#gaps")).to_contain_text(outage)
    expect(page.locator(".cell .ran")).to_have_count(20)
    expect(times(page).filter(has_not_text=pattern("1 ran")).filter(has_not_text="coming")).to_have_text(
        [
            "1 failed: Tue 08 00:00:00",
            *(f"1 missed: {slot}:00:00" for slot in ("Wed 09 06", "Wed 09 12", "Wed 09 18", "Thu 10 00")),
        ]
    )
