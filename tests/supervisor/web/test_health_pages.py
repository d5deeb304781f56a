"""What the overview and the pages of jobs, queues and workers say of health and of pauses."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from sched_jobs import every
from tests.harness import Supervisor, wait_until
from tests.supervisor.web.site import Site, press
from tests.supervisor.web.troubled import TROUBLED_JOBS, open_page, pattern


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    supervisor = Supervisor(tmp_path_factory.mktemp("site"))
    with closing(supervisor), closing(Site(supervisor, TROUBLED_JOBS)) as site:
        yield site


@pytest.fixture(autouse=True)
def _start_afresh(site):
    yield
    client = site.client
    for schedule in client.schedules():
        client.unschedule(schedule.job, schedule.name)
    client.resume()
    client.resume("jobs.hold")
    client.resume(queue="slow")
    for state in "queued", "running":
        client.cancel(state=state)
    wait_until(lambda: not client.status().runs["running"])
    client.delete(state="failed")


def tab(page, name):
    return page.get_by_label("State").get_by_role("link", name=name).locator("small")


def test_a_failed_reload_keeps_the_lines_of_its_traceback(site, page, visit):
    site.supervisor.write("jobs.py", "import missing_module")
    assert site.supervisor.sched("reload", check=False).returncode == 1
    visit("/")
    lines = page.locator("#attention li p").inner_text().splitlines()
    site.supervisor.write("jobs.py", TROUBLED_JOBS)
    site.client.reload()
    assert lines[0].startswith("Workers cannot boot")
    assert lines[-1] == "ModuleNotFoundError: No module named 'missing_module'"


def test_a_store_that_refuses_writes_is_named_and_the_workers_are_not_blamed(supervisor):
    with closing(Site(supervisor, TROUBLED_JOBS)) as site, supervisor.failing_writes():
        wait_until(lambda: "cannot be used" in site.http.get("/").text)
        assert "0 workers" not in site.http.get("/").text
        for path in "/jobs", "/workers":
            assert "No worker has reported" in site.http.get(path).text


def test_one_failing_schedule_among_good_ones_is_named_on_every_page(site, page, visit):
    for tenant in "acme", "broken-globex":
        site.client.schedule("jobs.sync", tenant, every("100ms"), args=(tenant,))
    told = pattern(
        "The schedule broken-globex of jobs.sync has failed … times in a row, the first … ago. Run #…:"
        " OSError: no `route` to broken-globex Since "
    )
    visit("/")
    expect(page.locator("#attention li")).to_have_text([told])
    page.get_by_role("link", name="See why").click()
    expect(page.locator("#why h2")).to_have_text("What is wrong?")
    expect(page.locator("#why li").first).to_have_text(told)
    assert page.locator("#why .good").count() == 0
    visit("/jobs", state="failing")
    expect(page.locator("tbody .name")).to_have_text(["jobs.sync"])
    visit("/timeline")
    expect(page.locator("[data-key='jobs.sync'] .label")).to_contain_text("failing")
    metrics = site.http.get("/metrics").text
    assert 'sched_problems{kind="failing"} 1.0' in metrics
    assert re.findall(r'sched_job_failing{job_name="(.*)"} 1', metrics) == ["jobs.sync"]


def test_the_newest_failure_comes_first_and_none_is_left_off(site, page, visit):
    names = [f"jobs.noisy{number}" for number in range(8)]
    for name in [names[0]] * 3 + names:
        site.finished(name)
    visit("/")
    expect(page.locator("#attention li").last).to_contain_text("jobs.noisy0 has failed 4 times in a row")
    expect(page.locator("#attention li:visible")).to_have_count(6)
    page.get_by_text("2 more problems").click()
    expect(page.locator("#attention li:visible")).to_contain_text(names[::-1])


def test_a_job_whose_failed_runs_are_deleted_is_well_on_every_page(site, page, visit):
    site.client.delete(site.finished("jobs.noisy0"))
    visit("/")
    expect(page.locator("#well")).to_be_visible()
    visit("/jobs", search="noisy0")
    expect(tab(page, "Failing")).to_have_text("0")
    expect(page.locator("tbody .badge")).to_have_text("idle")
    page.get_by_role("link", name="jobs.noisy0").click()
    expect(page.locator("#why h2")).to_have_text("All is well")


def test_tab_counts_follow_the_search(site, page, visit):
    site.finished("jobs.noisy1")
    site.finished("jobs.sync", "broken")
    visit("/jobs", search="NOISY")
    expect(tab(page, "All")).to_have_text("8")
    expect(tab(page, "Failing")).to_have_text("1")


@pytest.mark.parametrize("scope", [{"job": "jobs.hold"}, {"queue": "slow"}, {}], ids=str)
def test_a_job_that_is_paused_while_it_runs_counts_as_paused_and_is_not_coming_up(site, page, visit, scope):
    site.client.schedule("jobs.hold", "hourly", every("1h"), args=("never",))
    run = site.client.enqueue("jobs.hold", "never")
    wait_until(lambda: run.status().state == "running")
    site.client.pause(**scope)
    visit("/jobs", search="hold", state="paused")
    expect(tab(page, "Paused")).to_have_text("1")
    expect(page.locator("tbody .badge")).to_have_text(["running", "paused"])
    visit("/")
    expect(page.locator("#some-paused, #paused")).to_contain_text(next(iter(scope.values()), "Everything"))
    expect(page.locator("#lists")).to_contain_text("No slot is coming")
    visit("/timeline")
    expect(page.locator(".label .badge")).to_have_text("paused")
    assert page.locator(".cell .coming").count() == 0
    metrics = site.http.get("/metrics").text
    assert 'sched_job_paused{job_name="jobs.hold"} 1.0' in metrics
    assert "sched_job_next_slot_timestamp_seconds{" not in metrics


def test_a_pause_is_explained_with_its_command_and_the_jobs_own_resume_does_not_hide_it(site, page, visit):
    site.client.pause()
    site.client.pause("jobs.hold")
    visit("/job", name="jobs.hold")
    expect(page.locator("#why h2")).to_have_text("Why is it not running?")
    expect(page.locator("#why code")).to_have_text(["sched resume", "sched resume jobs.hold"])
    press(page, "Resume")
    expect(page.locator("#why li")).to_have_text(["Everything is paused: sched resume lets it go on."])
    expect(page.locator("h1 ~ .badge")).to_have_text("paused")


def test_a_schedule_that_skips_behind_its_own_run_is_not_promised_a_next_slot(site, page, visit):
    site.client.using(timeout="1h").schedule("jobs.hold", "often", every("100ms"), args=("never",))
    for path, part in ("/", "#lists"), ("/jobs", "[data-key='jobs.hold']"), ("/schedules", "tbody"):
        visit(path)
        expect(page.locator(part)).to_contain_text("skipping slots")


def test_a_schedule_that_starves_behind_busy_workers_is_a_problem_with_its_cause(supervisor, set_clock, page):
    site = Site(supervisor, TROUBLED_JOBS)
    site.client.enqueue_many("jobs.hold", [("go",)] * 2)
    wait_until(lambda: all(worker.runs for worker in site.client.workers()))
    site.client.schedule("jobs.tick", "often", every("100ms"))
    wait_until(lambda: sum(run.slots for run in site.client.runs(state="skipped")) >= 3)
    set_clock(40)
    open_page(page, site, "/")
    told = pattern("The schedule often of jobs.tick has lost … slots … cannot start. Every worker … is busy.")
    expect(page.locator("#attention li").first).to_have_text(told)
    expect(page.locator("#lists")).to_contain_text("skipping slots")
    supervisor.write("go", "")
    expect(page.locator("#well")).to_be_visible()


def test_a_limit_and_a_debounce_are_explained_and_are_no_problem(site, page, visit):
    site.client.enqueue_many("jobs.single", [("never",)] * 2)
    visit("/job", name="jobs.single")
    expect(page.locator("#why")).to_contain_text("It is at its concurrency limit of 1.")
    run = site.client.using(unique="index", debounce="1h").enqueue("jobs.tick")
    visit("/job", name="jobs.tick")
    expect(page.locator("#why h2")).to_have_text("What is it waiting for?")
    expect(page.locator("#why")).to_contain_text(f"Run #{run.id} (key index) is debounced: it is due in")
    visit("/")
    expect(page.locator("#well")).to_be_visible()


def test_a_deploy_clears_a_job_that_has_left_the_code_and_holds_a_schedule_that_is_unfit(supervisor, page):
    site = Site(supervisor, TROUBLED_JOBS)
    site.finished("jobs.noisy0")
    site.client.schedule("jobs.sync", "acme", every("100ms"), args=("acme",))
    supervisor.stop()
    site = Site(supervisor, "from sched_jobs import job\n@job\ndef sync(tenant, region): pass")
    open_page(page, site, "/")
    told = pattern("The schedule acme of jobs.sync cannot run, as its arguments do not fit … region")
    expect(page.locator("#attention li").filter(has_text=told)).to_be_visible()
    expect(page.locator("#attention")).not_to_contain_text("noisy0")
    expect(page.locator("#lists")).to_contain_text("No slot is coming")
    open_page(page, site, "/jobs")
    expect(tab(page, "Failing")).to_have_text("0")
    expect(page.locator("[data-key='jobs.sync'] [data-label='Next slot']")).to_have_text("held")
    open_page(page, site, "/schedules")
    expect(page.locator("tbody tr")).to_have_text([pattern("acme … It cannot run: … region … held")])
    site.client.schedule("jobs.sync", "fit", every("1h"), args=("fit", "north"))
    open_page(page, site, "/jobs")
    next_slot = page.locator("[data-key='jobs.sync'] [data-label='Next slot']")
    for paused, other, words in ("fit", "acme", "held"), ("acme", "fit", "in 5"):
        site.client.resume("jobs.sync", schedule=other)
        site.client.pause("jobs.sync", schedule=paused)
        expect(next_slot).to_contain_text(words)


def test_a_queues_counts_lead_to_just_the_runs_that_they_count(site, page, visit):
    site.client.pause(queue="slow")
    ready = site.client.enqueue("jobs.hold", "never")
    delayed = site.client.using(delay="1h").enqueue("jobs.hold", "never")
    for label, run in ("Ready", ready), ("Delayed", delayed):
        visit("/queues")
        page.locator(f"[data-key=slow] [data-label={label}] a").click()
        expect(page.locator("tbody tr")).to_contain_text([f"#{run.id}"])
        expect(page.locator("tbody tr")).to_have_count(1)


def test_a_phone_shows_next_slots_pauses_and_whole_names_and_errors(site, page, visit):
    tenant = "broken-" + "very-long-" * 8 + "end"
    site.client.schedule("jobs.sync", tenant, every("1h", run_at_start=True), args=(tenant,))
    site.finished("jobs.sync", tenant)
    site.client.pause(queue="slow")
    page.set_viewport_size({"width": 390, "height": 800})
    for path, shown in {
        "/": f"OSError: no `route` to {tenant}",
        "/jobs": "in 59m",
        "/schedules": tenant,
        "/timeline": "in 59m",
        "/queues": "paused",
    }.items():
        visit(path)
        found = page.locator("main").get_by_text(shown).first
        expect(found).to_be_visible()
        assert found.evaluate("node => node.getBoundingClientRect().right") <= 390, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
