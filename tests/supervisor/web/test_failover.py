"""The dashboard in Chromium, on PostgreSQL, through a failover with a remote worker."""

import re

from playwright.sync_api import expect

from tests.scenarios.remote.conftest import machine, store, traces  # noqa: F401
from tests.supervisor.web.site import press


def test_pages_and_orders_follow_the_lead(machine, store, traces, page):  # noqa: F811
    old, new = machine(), machine()
    for each in old, new:
        each.env["SCHED_WEB_TOKEN"] = "shared"
    old.listen(*store, "--web", "127.0.0.1:0")
    new.stand_by(*store, "--web", "127.0.0.1:0")
    pool = machine().work(old.key("worker"), old, new)
    first, second = (re.search(r"Dashboard: (\S+)/", each.log)[1] for each in (old, new))

    standby = page.context.new_page()
    standby.goto(f"{second}/?token=shared")
    expect(standby.locator("main")).to_contain_text("standing by")
    expect(standby.locator("#live")).to_have_text("Offline")

    page.goto(f"{first}/job?name=jobs.tick&token=shared")
    with page.expect_request("**/actions/*") as sent:
        press(page, "Run now")
    expect(page.locator("h1 + .badge")).to_have_text("running")
    expect(page.locator("#live")).to_have_text("Live")
    traces.wait_for_attempt(1)
    (run,) = old.client.runs()

    old.kill()
    expect(page.locator("#live")).to_have_text("Offline")
    expect(page.locator("#stale")).to_be_visible()
    expect(standby.locator("h1")).to_have_text("Overview")
    expect(standby.locator("#live")).to_have_text("Live")

    # A load balancer sends the order again, to the new leader's dashboard.
    resent = page.request.post(
        sent.value.url.replace(first, second),
        data=sent.value.post_data,
        headers={"Authorization": "Bearer shared"},
    )
    assert resent.json()["message"] == f"Queued run {run.id}."

    standby.goto(f"{second}/workers")
    standby.get_by_role("link", name=f"#{run.id}").click()
    traces.release()
    expect(standby.locator("#result pre")).to_have_text(str(pool.pid))
    assert (len(new.client.runs()), len(traces.attempts())) == (1, 1)
