"""What the list of runs, the failures and a run's page say in Chromium."""

import re
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from sched_jobs import cron, every, weekends
from sched_supervisor.formatting import duration
from tests.harness import TIMEOUT, Supervisor, wait_until
from tests.supervisor.web.site import MARKUP, Site, press

JOBS = """
import dataclasses, pathlib, time
from sched_jobs import Limit, Retry, context, cron, job, workflow

def await_file(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.01)

@job
def send_mail(to="", order=0): ...

@job
def send_letter(to=""): ...

@job(cron("0 0 1 1 *"))
def yearly(): ...

@job
def charge(error):
    raise ValueError(error)

@job(retry=Retry(2, backoff=0.5))
def flaky():
    raise OSError(f"attempt {context().attempt} broke")

@job(stop_grace="1h", concurrency=1)
def stubborn(name):
    context().progress(1)
    await_file(name)

@job(limit=Limit("bank", rate="1/d"))
def refund(): ...

@dataclasses.dataclass
class Parcel:
    weight: int

@job
def ship(parcel: Parcel): ...

@job
def chatty(name):
    print("filler\\n" * 200_000, "past the cut", flush=True)
    await_file(name)
    print("later still", flush=True)
    await_file(f"{name}-end")

@job
def part(number):
    if number == 7:
        raise ValueError("part 7 broke")

@workflow
def child():
    send_letter("Ann")

@workflow
def order(name):
    send_mail("first")
    context().sleep(0.5)
    child()
    return context().receive(name, timeout="3d")

@workflow
def fan_out(count):
    for step in part.enqueue_many([(number,) for number in range(count)]):
        step.wait()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    supervisor = Supervisor(tmp_path_factory.mktemp("runs"))
    with closing(supervisor), closing(Site(supervisor, JOBS)) as site:
        yield site


@pytest.fixture
def later(site):
    return site.client.using(delay="1h")


def rows(page):
    return page.locator("#found tbody td > .link")


def numbers(*runs):
    return [f"#{run.id}" for run in runs]


def tab(page, name):
    return page.get_by_label("State", exact=True).get_by_role("link", name=name).locator("small")


def search(page, text, box="Search"):
    page.get_by_role("search").get_by_label(box, exact=True).fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def awaiting_message(site, name):
    run = site.client.enqueue("jobs.order", name)
    wait_until(lambda: run.status().awaited_message)
    return run


def test_a_search_finds_arguments_meta_keys_and_errors_and_the_tabs_count_only_those(
    site, page, visit, later
):
    found = [
        later.enqueue("jobs.send_mail", to="ann@Walrus.example"),
        later.using(meta={"tenant": "walrus"}).enqueue("jobs.send_mail"),
        later.using(unique="walrus-1").enqueue("jobs.send_mail"),
        site.finished("jobs.charge", "no WALRUS"),
    ]
    later.enqueue("jobs.send_mail", to="seal")
    visit("/runs")
    search(page, " walrus ")
    expect(rows(page)).to_have_text(numbers(*reversed(found)))
    expect(page.locator("#found tbody tr").last).to_contain_text("to='ann@Walrus.example'")
    tab(page, "Failed").click()
    expect(rows(page)).to_have_text(numbers(found[-1]))
    for name, count in ("All", "4"), ("Queued", "3"), ("Failed", "1"), ("Succeeded", "0"):
        expect(tab(page, name)).to_have_text(count)


def test_a_number_finds_its_run_beside_the_runs_that_mention_it(site, page, visit, later):
    run = later.enqueue("jobs.send_mail")
    other = later.using(queue="numbered").enqueue("jobs.send_mail", order=run.id)
    visit("/runs", queue="numbered")
    search(page, str(run.id))
    expect(page.locator("#numbered tbody .link")).to_have_text(numbers(run))
    expect(rows(page)).to_have_text(numbers(other))
    search(page, f"#{run.id}")
    expect(page.locator("h1")).to_have_text(f"Run #{run.id}")


def test_counts_are_exact_and_a_rare_match_is_found_behind_many_runs(site, page, visit, later):
    later = later.using(queue="many")
    rare = later.enqueue("jobs.send_letter", "narwhal")
    later.enqueue_many("jobs.send_letter", [("common",)] * 12_344)
    visit("/runs", queue="many")
    expect(tab(page, "Queued")).to_have_text("12,345")
    expect(page.locator("#total")).to_contain_text("12,345 runs")
    search(page, "narwhal")
    expect(rows(page)).to_have_text(numbers(rare))
    expect(page.locator("#searching")).to_have_count(0)
    newer = later.enqueue("jobs.send_letter", "narwhal too")
    expect(rows(page)).to_have_text(numbers(newer, rare))
    visit("/runs", job="jobs.send_letter", state="queued")
    expect(tab(page, "Queued")).to_have_text("12,346")


def test_part_of_a_jobs_name_leads_to_it_or_to_a_choice_and_keeps_the_other_filters(site, page, visit, later):
    run = later.using(queue="named").enqueue("jobs.send_mail")
    later.using(queue="named").enqueue("jobs.yearly")
    visit("/runs", queue="named")
    offered = page.locator("#job-names option").evaluate_all("all => all.map(each => each.value)")
    assert offered == [job.name for job in site.client.jobs()]
    search(page, "MAIL", "Job")
    expect(rows(page)).to_have_text(numbers(run))
    search(page, "send", "Job")
    expect(page.locator("#choice li")).to_have_text(["jobs.send_letter", "jobs.send_mail"])
    search(page, "jobs.send_mial", "Job")
    expect(page.locator("#choice h2")).to_contain_text(
        "No job has “jobs.send_mial” in its name. Did you mean"
    )
    page.get_by_role("link", name="jobs.send_mail").click()
    expect(rows(page)).to_have_text(numbers(run))


def test_ready_and_delayed_runs_are_listed_apart(site, page, visit, later):
    site.client.pause(queue="split")
    ready, delayed = (each.using(queue="split").enqueue("jobs.send_mail") for each in (site.client, later))
    visit("/runs", queue="split", state="queued", waiting="delayed")
    expect(rows(page)).to_have_text(numbers(delayed))
    expect(tab(page, "Queued")).to_have_text("1")
    page.get_by_role("link", name="Ready").click()
    expect(rows(page)).to_have_text(numbers(ready))
    page.get_by_label("Remove the filter: Waiting").click()
    expect(rows(page)).to_have_text(numbers(delayed, ready))


def test_a_runs_details_lead_to_filters_that_show_and_can_be_removed(site, page, visit, later):
    options = {
        "limit_key": "acme",
        "unique": "once",
        "meta": {"user": "ann"},
        "timeout": "90s",
        "expires": "2h",
    }
    run = later.using(**options).enqueue("jobs.send_mail")
    later.using(meta={"boss": "ann"}).enqueue("jobs.send_mail")
    for link, chip in ("acme", "Limit key acme"), ("once", "Search once"), ("ann", "Search user=ann"):
        visit(f"/runs/{run.id}")
        expect(page.locator("#facts")).to_contain_text(re.compile(r"Timeout\s*1m30s.*Expires", re.DOTALL))
        page.locator("#details").get_by_role("link", name=link, exact=True).click()
        expect(page.locator(".chip").first).to_have_text(chip)
        expect(rows(page)).to_have_text(numbers(run))
    by_hand = site.finished("jobs.yearly")
    visit("/runs", job="jobs.yearly", schedule="", state="succeeded")
    search(page, "")
    expect(page.locator(".chip")).to_have_text(["Job jobs.yearly", "Schedule in the code"])
    expect(rows(page)).to_have_count(0)
    page.get_by_label("Remove the filter: Schedule").click()
    expect(rows(page)).to_have_text(numbers(by_hand))


def test_failures_are_grouped_by_error_and_a_group_is_retried_or_deleted_alone(site, page, visit):
    client = site.client.using(queue="grouped")
    errors = ["card 1 declined", "card 22 declined", "gateway down", "card 333 declined"]
    runs = []
    for error in errors:
        runs.append(client.enqueue("jobs.charge", error))
        runs[-1].wait(TIMEOUT)
    visit("/failures", queue="grouped")
    groups = page.locator("#groups li")
    expect(groups.locator("h2")).to_have_text(["ValueError: card … declined", "ValueError: gateway down"])
    expect(groups.first).to_contain_text(re.compile(r"3 runs.*first .*last .*card 333 declined", re.DOTALL))
    expect(page.locator("#total")).to_contain_text("4 failed runs in 2 groups")

    groups.last.get_by_role("button", name="Retry").click()
    page.locator("#question .primary").click()
    wait_until(lambda: (status := runs[2].status()).finished and status.attempts == 2)
    assert [run.status().attempts for run in runs] == [1, 1, 2, 1]

    search(page, "DECLINED")
    groups.locator(".tally").click()
    expect(rows(page)).to_have_text(numbers(runs[3], runs[1], runs[0]))
    visit("/failures", queue="grouped")
    groups.filter(has_text="declined").get_by_role("button", name="Delete").click()
    expect(page.locator("#question")).to_contain_text("3 ")
    page.locator("#question .primary").click()
    expect(groups.locator("h2")).to_have_text(["ValueError: gateway down"])
    assert [run.id for run in site.client.runs(queue="grouped")] == [runs[2].id]


def test_a_waiting_run_is_told_its_own_cause_in_plain_text(site, page, visit, later):
    queue = "Bob's <queue>"
    site.client.pause(queue=queue)
    held = site.client.using(queue=queue).enqueue("jobs.send_mail")
    delayed = later.enqueue("jobs.send_mail")
    visit(f"/runs/{held.id}")
    expect(page.locator("#holds")).to_contain_text(f"{queue} is paused")
    expect(page.locator("#holds code")).to_contain_text("sched resume --queue 'Bob'")
    expect(page.locator("#holds")).not_to_contain_text(re.compile("<code>|&#|&lt;|`"))
    visit(f"/runs/{delayed.id}")
    expect(page.locator("#holds")).to_contain_text(re.compile("enqueued for later.*Due at", re.DOTALL))
    expect(page.locator("#holds")).not_to_contain_text("paused")


def test_a_shared_limit_a_debounce_unfit_arguments_and_jitter_are_explained(site, page, visit):
    client = site.client
    site.finished("jobs.refund")
    unfit = client.enqueue("jobs.ship", {"colour": "red"})
    wait_until(lambda: unfit.status().reason)
    client.schedule("jobs.child", "jittery", every("1000d", run_at_start=True, jitter="1000d"))
    [put_off] = wait_until(lambda: client.runs(job="jobs.child", schedule="jittery", state="queued"))
    for run, cause in [
        (
            client.enqueue("jobs.refund"),
            r"The limit bank, which it shares, is at its rate limit of 1 in 1d\.",
        ),
        (
            client.using(unique="burst", debounce="1h").enqueue("jobs.send_mail"),
            r"\(key burst\) is debounced: it is due in \S+ if no more enqueues come",
        ),
        (unfit, "held until the code is changed, as its arguments do not fit .*no field 'colour'"),
        (put_off, "Its schedule's jitter has put it off, and is due in"),
    ]:
        visit(f"/runs/{run.id}")
        expect(page.locator("#holds p").first).to_contain_text(re.compile(cause))
        expect(page.locator("#error")).to_have_count(0)
    client.unschedule("jobs.child", "jittery")


def test_a_run_tells_its_schedules_rule_its_own_time_and_the_day_that_it_was_moved_from(site, page, visit):
    rule = cron("0 17 L * *", "Asia/Tokyo", skip=weekends(), shift="previous")
    site.client.schedule("jobs.send_mail", "pay day", rule)
    start, end = (datetime(2025, month, 1, tzinfo=UTC) for month in (4, 6))
    april, may = site.client.backfill("jobs.send_mail", start, end, schedule="pay day")
    visit(f"/runs/{may.run}")
    for words in (
        "except weekends",
        "Sat 31 May moves to Fri 30 May, as it is the weekend.",
        "17:00 Asia/Tokyo",
    ):
        expect(page.locator("#facts")).to_contain_text(words)
    visit(f"/runs/{april.run}")
    expect(page.locator("#facts")).not_to_contain_text("moves to")
    site.client.unschedule("jobs.send_mail", "pay day")
    expect(page.locator("#facts")).not_to_contain_text("except weekends")


def test_a_bad_run_number_is_refused_in_plain_words(page, visit):
    visit("/runs/12x")
    expect(page.locator("main")).to_contain_text(re.compile("the run's id must be a whole number.*'12x'"))


def test_a_run_counts_its_progress_holds_up_the_next_and_is_stopping_after_a_cancel(site, page, visit):
    run, behind = (site.client.enqueue("jobs.stubborn", "let-go") for _ in range(2))
    wait_until(lambda: run.status().progress)
    visit(f"/runs/{behind.id}")
    expect(page.locator("#holds")).to_contain_text("concurrency limit of 1")
    visit(f"/runs/{run.id}")
    expect(page.locator("#progress")).to_have_text("Progress 1 done")
    expect(page.locator("progress")).to_have_count(0)
    run.cancel()
    expect(page.locator("h1 + .badge")).to_have_text("stopping")
    expect(page.locator("#holds p")).not_to_have_count(0)
    site.supervisor.write("let-go", "")
    behind.wait(TIMEOUT)


def test_an_attempts_wait_counts_from_when_it_was_due(site, page, visit):
    run = site.finished("jobs.flaky")
    first, second = run.status().history
    assert second.due_at - first.finished_at > timedelta(seconds=0.1)
    visit(f"/runs/{run.id}")
    waited = page.locator("#attempts tbody tr:not(.remark)").last.locator(".number").first
    expect(waited).to_have_text(duration((second.started_at - second.due_at).total_seconds()))
    expect(page.locator("#attempts .remark")).to_have_text("OSError: attempt 1 broke")

    asked_at = time.time()
    press(page, "Retry")
    wait_until(lambda: (status := run.status()).finished and status.attempts == 4)
    third = run.status().history[2]
    assert third.due_at.timestamp() >= asked_at
    waited = page.locator("#attempts tbody tr:not(.remark)").nth(2).locator(".number").first
    expect(waited).to_have_text(duration((third.started_at - third.due_at).total_seconds()))


def test_missed_slots_have_their_own_times_and_their_whole_reason(site, page, visit):
    site.client.pause("jobs.part")
    site.client.schedule("jobs.part", "often", every("10ms"), args=(0,))
    [schedule] = site.client.schedules("jobs.part")
    wait_until(lambda: time.time() > schedule.next_at.timestamp() + 0.3)
    site.client.resume("jobs.part")
    missed = wait_until(lambda: site.client.runs(job="jobs.part", state="skipped"))[-1]
    site.client.unschedule("jobs.part", "often")
    visit("/runs", job="jobs.part", schedule="often", state="skipped")
    expect(page.locator(f"[data-key='{missed.id}'] .badge")).to_have_text("missed")
    page.get_by_role("link", name=f"#{missed.id}", exact=True).click()
    expect(page.locator("h1 + .badge")).to_have_text("missed")
    zone = ZoneInfo(page.evaluate("Intl.DateTimeFormat().resolvedOptions().timeZone"))
    first, last = (f"{slot.astimezone(zone):%F %T}" for slot in (missed.scheduled_for, missed.last_slot))
    expect(page.locator("#error")).to_have_text(
        re.compile(rf"{missed.slots:,} slots, from {first} .* to {last} .*: {re.escape(missed.error)}")
    )


def test_the_latest_output_shows_while_a_run_prints_more_than_is_kept(site, page, visit):
    run = site.client.enqueue("jobs.chatty", "talk")
    visit(f"/runs/{run.id}")
    expect(page.locator("#tail")).to_contain_text("past the cut")
    site.supervisor.write("talk", "")
    expect(page.locator("#tail")).to_contain_text("later still")
    site.supervisor.write("talk-end", "")
    expect(page.locator("#tail")).to_have_count(0)
    page.wait_for_function("() => document.querySelector('#output').textContent.endsWith('later still\\n')")


def test_a_workflow_shows_its_steps_and_waits_in_order_and_takes_a_message(site, page, visit):
    run = awaiting_message(site, "it's packed")
    mail, child = run.status().steps
    visit(f"/runs/{run.id}")
    expect(page.locator("#holds")).to_contain_text('the message "it\'s packed"')
    expect(page.locator("#facts")).to_contain_text(re.compile("Goes on by.*in 2d23h", re.DOTALL))
    story = [
        f"#{mail.id} jobs.send_mail",
        "Slept, waited or ran its own code",
        f"#{child.id} jobs.child",
        "Waits for the message",
    ]
    expect(page.locator(".steps li")).to_contain_text(story)
    # They are measured at one moment, as an update with other ticks removes a bar or turns it into a tick.
    first, second, bars, times = page.evaluate(
        "(parts) => parts.map((part) => document.querySelector(part).getBoundingClientRect().toJSON())",
        [f"[data-key='{step.id}'] .bar" for step in (mail, child)]
        + [f"[data-key='{mail.id}'] > {part}" for part in ("svg", ".clock")],
    )
    assert first["x"] < second["x"]
    assert times["x"] >= bars["x"] + bars["width"]

    page.get_by_role("link", name=f"#{child.id} jobs.child").click()
    expect(page.locator(".steps [data-row]")).to_contain_text(["'Ann'"])
    page.locator("#parent").click()
    expect(page.locator("#send").get_by_label("Name")).to_have_value("it's packed")
    page.get_by_label("Value").fill('{"boxes": [1, 2]}')
    press(page, "Send")
    assert run.result(TIMEOUT) == {"boxes": [1, 2]}
    expect(page.locator("#send")).to_have_count(0)
    expect(page.locator("#messages li")).to_contain_text("it's packed {'boxes': [1, 2]}")
    expect(page.locator(".steps .message")).to_contain_text("The message it's packed came")


def test_a_fan_out_takes_one_row_with_exact_counts_and_shows_the_part_that_failed(site, page, visit):
    run = site.finished("jobs.fan_out", 1234)
    visit(f"/runs/{run.id}")
    expect(page.locator(".steps .job")).to_contain_text("1,234 steps of jobs.part 1 failed 1,233 succeeded")
    expect(page.locator(".steps .part")).to_contain_text(["ValueError: part 7 broke"])
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#filters")).to_contain_text(f"Steps of run {run.id}")
    expect(rows(page)).to_have_count(1)


def test_hostile_text_stays_text_and_fits_a_phone(site, page, visit):
    text = f"</textarea>{MARKUP}\x1b[31m\u202e" + "long" * 40
    shown = f"{MARKUP}\\x1b[31m\\u202e"
    client = site.client.using(queue=text, limit_key=text, meta={text: text})
    failed = client.enqueue_many("jobs.charge", [(f"{number} {text}",) for number in range(2)])
    for each in failed:
        each.wait(TIMEOUT)
    flow = awaiting_message(site, text)
    flow.send(f"{text}!", text)
    page.set_viewport_size({"width": 360, "height": 700})
    for path, query, part in [
        ("/runs", {"search": text, "limit_key": text, "queue": text, "schedule": text}, "#filters"),
        ("/runs", {"job": text}, "#choice"),
        ("/failures", {"queue": text}, "#groups"),
        (f"/runs/{failed[0].id}", {}, "#meta"),
        (f"/runs/{flow.id}", {}, "#messages"),
    ]:
        visit(path, **query)
        expect(page.locator(part)).to_contain_text(shown)
        assert page.locator("#injected, main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    press(page, "Send")
    assert flow.result(TIMEOUT) is None
    visit("/failures", queue=text)
    search(page, "long")
    page.locator("#groups .tally").click()
    expect(rows(page)).to_have_text(numbers(*reversed(failed)))
