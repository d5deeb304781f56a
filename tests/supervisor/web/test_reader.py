"""A reader gets in with what they have, sees times in their own zone, and is told when a page is not live."""

import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from sched_supervisor.formatting import WITH_ZONE, local, relative
from sched_supervisor.web.auth import Access
from tests.scenarios.remote.cluster import free_port
from tests.supervisor.web.site import Site

IDLE = "from sched_jobs import job\n@job\ndef idle(): pass"


def test_the_first_page_has_the_readers_zone_on_both_sides_of_a_clock_change(supervisor, browser):
    with closing(Site(supervisor, IDLE, TZ="Asia/Shanghai")) as site:
        slots = {
            datetime(2030, 1, 7, 5, tzinfo=UTC): "2030-01-06 23:00:00 America/Chicago",
            datetime(2030, 7, 7, 5, tzinfo=UTC): "2030-07-07 00:00:00 America/Chicago",
        }
        for slot, text in slots.items():
            run = site.client.using(at=slot).enqueue("jobs.idle")
            with browser.new_context(timezone_id="America/Chicago") as context:
                page = context.new_page()
                page.goto(f"{site.address}/runs/{run.id}?token={site.token}")
                expect(page.locator("[data-wrong-zone]")).to_have_count(0)
                assert text in page.inner_text("main")
                assert "Shanghai" not in page.inner_text("main")
        for name in "", "Mars/Olympus", "..%2F..%2Fetc%2Fpasswd", "%00", "America", "a" * 300:
            answer = site.http.get(f"/runs/{run.id}", headers={"Cookie": f"sched_zone={name}"})
            assert "2030-07-07 13:00:00 Asia/Shanghai" in answer.text
        assert "2030-07-07 13:00:00 Asia/Shanghai" in supervisor.sched("show", run.id).stdout


def test_an_hour_that_comes_twice_is_told_apart_by_its_offset():
    times = [datetime(2030, 11, 3, hour, 30, tzinfo=UTC) for hour in (6, 7, 8)]
    assert [local(each, WITH_ZONE, ZoneInfo("America/Chicago"))[11:] for each in times] == [
        "01:30:00 America/Chicago (UTC-05:00)",
        "01:30:00 America/Chicago (UTC-06:00)",
        "02:30:00 America/Chicago",
    ]


def test_hours_ahead_keep_their_minutes():
    assert relative(datetime.now(UTC) + timedelta(hours=5, minutes=52, seconds=50)) == "in 5h52m"


def test_the_gate_takes_a_pasted_link_and_keeps_the_filters(site, page):
    page.goto(f"{site.address}/runs?state=failed&search=a+%26+b&token=old")
    expect(page.locator("main")).to_contain_text("restart")
    page.get_by_label("Token").fill(f"Dashboard: {site.link} ")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site.address}/runs?state=failed&search=a+%26+b")
    expect(page.locator("h1")).to_have_text("Runs")


def test_an_open_page_goes_offline_with_its_supervisor_and_then_says_that_the_token_changed(supervisor, page):
    supervisor.serve(IDLE, "--web", free_port(), workers=1)
    page.goto(re.search(r"http://\S+", supervisor.log)[0])
    expect(page.locator("#live")).to_have_text("Live")
    page.locator("h1").select_text()
    supervisor.stop()
    expect(page.locator("#live")).to_have_text("Offline")
    supervisor.restart()
    expect(page.locator("h1")).to_have_text("The token has changed")


def test_a_token_of_base64_works_in_a_link_whether_or_not_it_is_quoted():
    access = Access("a+b/c=", "127.0.0.1", 80, [])
    assert all(map(access.accepts, ["a b/c=", "http://x/?token=a+b/c=", "http://x/?a=1&token=a%2Bb%2Fc%3D"]))
    assert not any(map(access.accepts, ["", "http://x/?token=", "http://x/?token=a"]))


def test_selected_text_holds_a_page_and_the_hold_shows(site, page, visit):
    run = site.client.using(delay="1h").enqueue("jobs.echo", 1)
    visit(f"/runs/{run.id}")
    page.locator("h1").select_text()
    expect(page.locator("#live")).to_have_text("Held")
    expect(page.locator("#held")).to_have_text("Updates wait while text is selected.")
    run.cancel()
    page.evaluate("getSelection().empty()")
    expect(page.locator("h1 + .badge")).to_have_text("cancelled")
    expect(page.locator("#live")).to_have_text("Live")


def test_a_page_whose_script_did_not_load_does_not_claim_to_be_live(page, visit):
    page.route("**/live.js", lambda route: route.abort())
    visit("/workers")
    expect(page.locator("h1")).to_have_text("Workers")
    expect(page.locator("#live")).to_be_hidden()
