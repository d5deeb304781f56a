"""Whatever is clicked twice, redrawn or resent in Chromium, a button does what its reader meant, once."""

import re
import signal
from contextlib import closing

import pytest
from playwright.sync_api import expect

from sched_jobs import every
from tests.harness import TIMEOUT, Supervisor, wait_until
from tests.supervisor.web.shop import JOBS
from tests.supervisor.web.site import Site, press
from tests.supervisor.web.test_http import web_process
from tests.supervisor.web.test_proxies import HOST_LINE, nginx  # noqa: F401


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    supervisor = Supervisor(tmp_path_factory.mktemp("shop"))
    with closing(supervisor), closing(Site(supervisor, JOBS, SCHED_WEB_HOSTS="proxy.example")) as site:
        yield site


@pytest.fixture
def orders(page):
    """The names of the actions that the page has posted."""
    names = []
    page.on("request", lambda request: names.extend(re.findall(r"/actions/(\w+)", request.url)))
    return names


@pytest.fixture
def clock(page):
    """The page's time passes only when the test says so, so the gap between two clicks is exact."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    return page.clock


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).first


def aim(page, control):
    control.hover()
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def settled(page):
    expect(page.locator("[data-settling]")).to_have_count(0)


def click_twice(page, control, gap):
    """The page is redrawn between the clicks, so the second meets whatever has taken the control's place."""
    page.clock.run_for(1000)
    place = aim(page, control)
    drawn = page.locator("main").get_attribute("data-now")
    page.mouse.click(*place)
    expect(page.locator("main")).not_to_have_attribute("data-now", drawn)
    expect(page.locator("#toast")).to_have_class("notice good")
    page.clock.run_for(gap)
    page.mouse.click(*place)


def delayed(site, queue="default"):
    return site.client.using(delay="1h", queue=queue).enqueue("jobs.plain")


@pytest.mark.parametrize("gap", [150, 400])
@pytest.mark.parametrize("action", ["cancel", "retry", "pause", "run", "again"])
def test_a_double_click_is_one_action(site, page, visit, clock, orders, action, gap):
    label, path = {
        "cancel": lambda: ("Cancel", f"/runs/{delayed(site).id}"),
        "retry": lambda: ("Retry", f"/runs/{site.finished('jobs.declined').id}"),
        "again": lambda: ("Run again", f"/runs/{site.finished('jobs.payout').id}"),
        "pause": lambda: ("Pause", "/job"),
        "run": lambda: ("Run now", "/job"),
    }[action]()
    visit(path, name="jobs.plain")
    click_twice(page, button(page, label), gap)
    clock.resume()
    settled(page)
    site.client.resume("jobs.plain")
    assert orders == [action]
    expect(page.locator("#question")).to_be_hidden()


def test_behind_nginx_with_a_prefix_each_list_and_form_acts_once(site, page, clock, orders, nginx):  # noqa: F811
    root = nginx("https", HOST_LINE, "/sched", f"{site.address}/")[0] + "/sched"
    page.goto(f"{root}/?token={site.token}")

    def act(path, label, fill=lambda: None, question=None):
        page.goto(root + path)
        clock.run_for(1000)
        fill()
        control = button(page, label)
        if question:
            control.click()
            expect(page.locator("#question p")).to_contain_text(question)
            control = page.locator("#question .primary")
        orders.clear()
        click_twice(page, control, 400)
        clock.run_for(1000)
        settled(page)
        assert len(orders) == 1
        expect(page.locator("#question")).to_be_hidden()
        return page.locator("#toast").inner_text()

    older, *newer = (site.finished("jobs.declined", f"card {why}") for why in ("lost", "stolen", "stolen"))
    assert act("/failures?search=card", "Retry", question="retry 2 failed runs") == "Retried 2 runs."
    wait_until(lambda: [run.status().state for run in newer] == ["failed"] * 2)
    assert [run.status().attempts for run in (older, *newer)] == [1, 2, 2]
    assert act("/failures?search=card", "Delete", question="delete 2 failed runs") == "Deleted 2 runs."
    expect(page.locator("#groups h2")).to_have_text(["ValueError: card lost"])
    assert act("/runs?search=card&state=failed", "Delete all", question="delete 1 failed") == "Deleted 1 run."
    expect(page.locator("tbody tr")).to_have_count(0)

    site.client.schedule("jobs.plain", "a&b", every("30d"))
    for label, other in ("Pause", "Resume"), ("Resume", "Pause"):
        assert act("/schedules?job=jobs.plain", label).startswith(f"{label}d the schedule a&b of jobs.plain")
        expect(page.locator("tbody button")).to_have_text([other])
    assert act("/", "Pause all", question="No run will start") == "Paused everything."
    assert act("/queues", "Resume all") == "Resumed everything."
    assert act("/jobs?search=payout", "Run now", page.get_by_label("Select all").check).startswith(
        "Queued run"
    )

    run = site.client.enqueue("jobs.approval")
    wait_until(lambda: run.status().awaited_message)
    answer = act(f"/runs/{run.id}", "Send", lambda: page.get_by_label("Value, as JSON").fill("[7]"))
    assert (answer, run.result(TIMEOUT)) == (f"Sent verdict to run {run.id}.", [7])


def test_on_a_slow_link_a_click_that_comes_with_the_redraw_does_nothing(site, page, visit, clock, orders):
    visit("/queues")
    clock.run_for(1000)
    held = []
    page.route("**/actions/*", lambda route: held.append(route))
    place = aim(page, page.locator("[data-key=reports]").get_by_role("button"))
    for _ in range(3):
        page.mouse.click(*place)
        clock.run_for(700)
    wait_until(lambda: page.title() and held)[0].continue_()
    expect(page.locator("[data-key=reports] button")).to_have_text("Resume")
    page.mouse.click(*place)
    clock.resume()
    settled(page)
    assert orders == ["pause"]
    site.client.resume(queue="reports")


def test_a_double_click_neither_answers_a_question_nor_falls_through_it(site, page, visit, clock, orders):
    visit(f"/runs/{site.finished('jobs.declined').id}")
    clock.run_for(1000)
    retry = aim(page, button(page, "Retry"))
    press(page, "Delete")
    expect(page.locator("#question")).to_be_visible()
    clock.run_for(400)
    page.locator("#question .primary").click(force=True)
    expect(page.locator("#question")).to_be_visible()
    clock.run_for(1000)
    press(page, "Go back")
    clock.run_for(400)
    page.mouse.click(*retry)
    clock.resume()
    settled(page)
    assert orders == []


def test_a_held_key_presses_once_and_the_focus_goes_to_no_other_button(site, page, visit, orders):
    visit(f"/runs/{delayed(site).id}")
    settled(page)
    button(page, "Cancel").focus()
    page.keyboard.down("Enter")
    expect(button(page, "Retry")).to_be_visible()
    settled(page)
    assert page.evaluate("document.activeElement.matches('form:has(button)')")
    button(page, "Retry").focus()
    page.keyboard.down("Enter")  # a repeat, as it was never let go
    settled(page)
    assert orders == ["cancel"]


def test_enter_on_a_tick_does_nothing(site, page, visit, orders):
    run = site.finished("jobs.declined")
    visit("/runs", job="jobs.declined")
    page.get_by_label(f"Select run {run.id}", exact=True).check()
    page.keyboard.press("Enter")
    press(page, "Cancel")
    expect(page.locator("#toast")).to_contain_text("Nothing to cancel")
    assert orders == ["cancel"]
    assert page.evaluate("document.activeElement.matches('main form')")


def test_rows_hold_still_under_the_pointer_and_the_hold_shows(site, page, visit):
    first = delayed(site, "moving")
    visit("/runs", queue="moving")
    place = aim(page, page.get_by_label(f"Select run {first.id}", exact=True))
    expect(page.locator("#live")).to_have_text("Held")
    delayed(site, "moving")
    for _ in range(2):
        page.wait_for_event("response", lambda response: "x-refresh" in response.request.headers)
    page.mouse.click(*place)
    expect(page.locator("tbody :checked")).to_have_attribute("value", str(first.id))
    expect(page.locator("#held")).to_contain_text("rows are selected")
    page.mouse.click(*place)
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("#live")).to_have_text("Live")


def test_a_button_that_an_update_has_just_put_there_takes_no_click(site, page, visit, clock, orders):
    run = site.client.enqueue("jobs.stubborn", "done")
    visit(f"/runs/{run.id}")
    site.supervisor.write("done", "")
    run.wait(TIMEOUT)
    clock.run_for(2000)
    button(page, "Run again").click(force=True)
    clock.resume()
    settled(page)
    assert orders == []


def test_delete_all_takes_only_the_runs_that_its_question_counted(site, page, visit):
    def fail(count):
        for run in site.client.using(queue="doomed").enqueue_many("jobs.declined", [()] * count):
            run.wait(TIMEOUT)

    fail(3)
    visit("/runs", state="failed", queue="doomed")
    press(page, "Delete all")
    expect(page.locator("#question p")).to_contain_text("delete 3 failed runs")
    fail(40)
    page.locator("#question .primary").click()
    expect(page.locator("#toast")).to_have_text("Deleted 3 runs.")
    assert len(site.client.runs(queue="doomed")) == 40


def test_an_order_whose_answer_is_lost_with_the_dashboard_is_resent_and_runs_once(site, page, visit, orders):
    def lose_the_answer(route):
        assert route.fetch().ok
        web_process(site.supervisor).send_signal(signal.SIGKILL)
        route.abort()

    visit("/job", name="jobs.payout")
    page.route("**/actions/*", lose_the_answer, times=1)
    page.get_by_label("A JSON array or object").fill('["lost"]')
    press(page, "Run now")
    expect(page.locator("h1 + .badge")).to_have_text("succeeded")
    assert len(orders) > 1
    assert len(site.client.runs(job="jobs.payout", search="lost")) == 1
    assert site.supervisor.lines("paid-lost") == ["paid"]


def test_pressing_again_after_no_answer_is_the_same_order(site, page, visit):
    visit("/job", name="jobs.payout")
    page.route("**/actions/*", lambda route: (route.fetch(), route.fulfill(status=504, body="Timeout")))
    page.get_by_label("A JSON array or object").fill('["doubted"]')
    press(page, "Run now")
    expect(page.locator("#toast")).to_contain_text("may or may not")
    page.unroute("**/actions/*")
    for label in "Pause", "Resume":
        press(page, label)
    press(page, "Run now")
    expect(page.locator("h1")).to_contain_text("Run #")
    assert len(site.client.runs(job="jobs.payout", search="doubted")) == 1


def test_an_order_that_got_no_answer_and_was_undone_is_a_new_one_when_it_is_repeated(site, page, visit):
    def lose_the_answer(route):
        route.fetch()
        route.fulfill(status=503, json={"message": "No answer."})

    visit("/job", name="jobs.plain")
    page.route("**/actions/*", lose_the_answer, times=1)
    for label in "Pause", "Resume", "Pause":
        press(page, label)
    expect(page.locator("#toast")).to_have_text("Paused jobs.plain.")
    assert site.client.why("jobs.plain").job.paused
    site.client.resume("jobs.plain")


def test_a_job_whose_name_has_control_characters_can_be_ticked_and_searched_for(site, page, visit):
    visit("/jobs", search="\x1b[31m")
    page.get_by_label("Select all").check()
    press(page, "Pause")
    expect(page.locator("#toast")).to_have_text("Paused red\\x1b[31m.")
    expect(page.get_by_label("Find a job")).to_have_value("\x1b[31m")
    site.client.resume("red\x1b[31m")
    visit("/schedules", job="red\x1b[31m", search="\x1b")
    expect(page.get_by_label("Job", exact=True)).to_have_value("red\x1b[31m")
    expect(page.get_by_label("Find a schedule")).to_have_value("\x1b")
