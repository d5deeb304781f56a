"""Whatever is clicked twice, redrawn or resent in Chromium, a button does what its reader meant, once."""

import re
import signal
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.harness import TIMEOUT, Supervisor, wait_until
from tests.supervisor.web.shop import JOBS
from tests.supervisor.web.site import Site, press
from tests.supervisor.web.test_http import web_process


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Supervisor(tmp_path_factory.mktemp("shop"))) as one, closing(Site(one, JOBS)) as site:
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


def delayed(site, queue="default"):
    return site.client.using(delay="1h", queue=queue).enqueue("jobs.plain")


@pytest.mark.parametrize("gap", [150, 400])
@pytest.mark.parametrize("action", ["cancel", "retry", "pause", "run", "again"])
def test_a_double_click_is_one_action(site, page, visit, clock, orders, action, gap):
    """The page is redrawn between the clicks, so the second meets whatever has taken the button's place."""
    site.client.resume("jobs.plain")
    label, path = {
        "cancel": lambda: ("Cancel", f"/runs/{delayed(site).id}"),
        "retry": lambda: ("Retry", f"/runs/{site.finished('jobs.declined').id}"),
        "again": lambda: ("Run again", f"/runs/{site.finished('jobs.payout').id}"),
        "pause": lambda: ("Pause", "/job"),
        "run": lambda: ("Run now", "/job"),
    }[action]()
    visit(path, name="jobs.plain")
    clock.run_for(1000)
    place = aim(page, button(page, label))
    drawn = page.locator("main").get_attribute("data-now")
    page.mouse.click(*place)
    expect(page.locator("main")).not_to_have_attribute("data-now", drawn)
    expect(page.locator("#toast")).to_have_class("notice good")
    clock.run_for(gap)
    page.mouse.click(*place)
    clock.resume()
    settled(page)
    assert orders == [action]
    expect(page.locator("#question")).to_be_hidden()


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
    press(page, "Run now")
    expect(page.locator("h1")).to_contain_text("Run #")
    assert len(site.client.runs(job="jobs.payout", search="doubted")) == 1
