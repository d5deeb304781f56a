"""The dashboard in real Chromium."""

import os
import re
import signal

from playwright.sync_api import expect

from sched_jobs import every
from tests.harness import wait_until
from tests.supervisor.web.site import MARKUP, ODD_NAME, Site, press

SECTIONS = ["/", "/timeline", "/jobs", "/schedules", "/runs", "/failures", "/queues", "/workers"]


def test_the_token_opens_the_page_that_was_asked_for_and_leaves_the_address_bar(site, page):
    page.goto(f"{site.address}/workers")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Wrong token")
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page).to_have_url(f"{site.address}/workers")


def test_a_failure_leads_from_the_overview_to_its_traceback_and_a_retry_fixes_it(site, page, visit):
    visit("/")
    run = site.finished("jobs.needs", "settings.ini")
    page.locator("#attention").get_by_role("link", name="settings.ini").click()
    expect(page.locator("#tracebacks > pre")).to_contain_text("read_text()")
    expect(page.locator("#attempts tbody tr:not(.remark)")).to_have_count(2)
    expect(page.locator("#call pre")).to_have_text("'settings.ini'")
    site.supervisor.write("settings.ini", "")
    press(page, "Retry")
    expect(page.locator("h1 + .badge")).to_have_text("succeeded")
    assert run.status().attempts == 3


def test_progress_and_output_arrive_while_the_run_goes_on(site, page, visit):
    visit("/job", name="jobs.stepwise")
    page.get_by_label("A JSON array or object").fill('{"name": "go-on"}')
    press(page, "Run now")
    expect(page.locator("#progress")).to_contain_text("half way")
    expect(page.locator("#output")).to_have_text("first line")
    assert "jobs.stepwise" in site.http.get("/workers").text
    site.supervisor.write("go-on", "")
    expect(page.locator("h1 + .badge")).to_have_text("succeeded")
    expect(page.locator("#output")).to_have_text("first line\nsecond line")


def test_selected_runs_are_cancelled_by_keyboard_and_all_are_deleted_after_a_question(site, page, visit):
    runs = site.client.using(delay="1h", queue="chosen").enqueue_many("jobs.echo", [(n,) for n in range(3)])
    visit("/runs", queue="chosen")
    for key in "jxjjx":
        page.keyboard.press(key)
    expect(page.locator("[data-chosen]")).to_contain_text("2 selected")
    press(page, "Cancel")
    expect(page.locator("tbody .badge")).to_have_text(["cancelled", "queued", "cancelled"])
    page.get_by_role("link", name="Cancelled").click()
    press(page, "Delete all")
    press(page, "Go back")
    assert len(site.client.runs(queue="chosen")) == 3
    press(page, "Delete all")
    page.locator("#question .primary").click()
    expect(page.locator(".empty")).to_contain_text("No run matches")
    assert [run.id for run in site.client.runs(queue="chosen")] == [runs[1].id]


def test_jobs_and_queues_are_paused_and_resumed(site, page, visit):
    visit("/jobs", search="NIGHT")
    page.get_by_label("Select all").check()
    press(page, "Pause")
    expect(page.locator("tbody .badge")).to_have_text("paused")
    page.get_by_role("link", name="jobs.nightly").click()
    expect(page.locator("#why")).to_contain_text("The job is paused")
    press(page, "Resume")
    expect(page.locator("#why")).to_contain_text("Nothing holds it")
    visit("/queues")
    for label, paused in ("Pause", ["slow"]), ("Resume", []):
        page.locator("[data-key=slow]").get_by_role("button", name=label).click()
        expect(page.locator("#toast")).to_have_text(f"{label}d queue slow.")
        assert [queue.name for queue in site.client.queues() if queue.paused] == paused


def test_the_timeline_shows_missed_and_coming_slots(site, page, visit):
    site.client.pause("jobs.announce")
    site.client.schedule("jobs.announce", "often", every("20ms"), args=("tick", 1))
    visit("/timeline", range="5m")
    row = page.locator("[data-key='jobs.announce']")
    expect(row).to_contain_text("paused")
    site.client.resume("jobs.announce")
    wait_until(lambda: site.client.runs(job="jobs.announce", state="skipped"))
    site.client.schedule("jobs.announce", "often", every("30s"), args=("tick", 1))
    expect(row.locator(".mark.coming").first).to_be_visible()
    row.locator("a:has(.missed)").first.click()
    expect(page.locator("#error")).to_contain_text("missed while paused")


def test_names_arguments_errors_and_output_stay_text_and_fit_a_phone(site, page, visit):
    text = f"</pre>{MARKUP}\x1b[31m\u202e" + "long" * 60
    site.client.schedule(ODD_NAME, MARKUP, every("1h"), args=(text,))
    run = site.client.using(queue=MARKUP).enqueue(ODD_NAME, text)
    run.wait(60)
    requested = set()
    page.on("request", lambda request: requested.add(request.url.split("/")[2]))
    page.set_viewport_size({"width": 360, "height": 700})
    pages = [(path, {}) for path in SECTIONS] + [("/jobs", {"search": MARKUP}), ("/job", {"name": MARKUP})]
    for path, query in [*pages, ("/job", {"name": ODD_NAME}), (f"/runs/{run.id}", {})]:
        visit(path, **query)
        assert page.locator("#injected, main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    for part in "#output", "#error", "#progress", "#tracebacks":
        expect(page.locator(part)).to_contain_text(f"</pre>{MARKUP}\\x1b[31m\\u202e")
    page.get_by_role("link", name=ODD_NAME).click()
    expect(page.locator("h1")).to_have_text(ODD_NAME)
    assert requested == {site.address.removeprefix("http://")}


def test_an_update_keeps_the_focus_and_what_was_typed(site, page, visit):
    first = site.client.using(delay="1h", queue="moving").enqueue("jobs.echo", 1)
    visit("/runs", queue="moving")
    page.get_by_label("Job", exact=True).fill("half typed")
    page.get_by_role("link", name=f"#{first.id}").focus()
    site.client.using(delay="1h", queue="moving").enqueue("jobs.echo", 2)
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_role("link", name=f"#{first.id}")).to_be_focused()
    expect(page.get_by_label("Job", exact=True)).to_have_value("half typed")


def test_the_theme_follows_the_system_until_one_is_chosen(page, visit):
    light, dark = "rgb(245, 246, 248)", "rgb(14, 17, 22)"
    page.emulate_media(color_scheme="dark")
    visit("/")
    expect(page.locator("body")).to_have_css("background-color", dark)
    press(page, "Switch between light and dark")
    page.keyboard.type("gw")
    expect(page).to_have_url(re.compile("/workers$"))
    expect(page.locator("body")).to_have_css("background-color", light)


def test_an_empty_supervisor_says_what_to_do_and_a_silent_one_is_noticed(supervisor, page):
    site = Site(supervisor, "from sched_jobs import job\n@job\ndef idle(): pass")
    page.goto(site.link)
    expect(page.locator("#well")).to_contain_text("Nothing needs attention")
    for section, words in ("Timeline", "No job has a schedule"), ("Runs", "No runs yet"):
        page.get_by_label("Sections").get_by_role("link", name=section).click()
        expect(page.locator(".empty")).to_contain_text(words)
    os.kill(supervisor.pid, signal.SIGSTOP)
    assert site.http.get("/metrics").status_code == 503
    expect(page.locator("#stale")).to_be_visible()
    os.kill(supervisor.pid, signal.SIGCONT)
    expect(page.locator("#stale")).to_be_hidden()


def test_a_long_name_does_not_break_the_short_ones_beside_it(page, visit):
    page.set_viewport_size({"width": 980, "height": 700})
    visit("/jobs")
    queue = page.get_by_role("cell", name="default", exact=True).first
    lines = "cell => { const r = new Range(); r.selectNodeContents(cell); return r.getClientRects().length }"
    assert queue.evaluate(lines) == 1
