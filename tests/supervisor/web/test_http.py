"""Pages, actions, events and metrics, as a program meets them."""

import json
import re
import signal
from datetime import date
from html import unescape
from shlex import quote

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from sched_jobs import every
from sched_protocol.limits import MIB
from tests.harness import is_alive, wait_until
from tests.supervisor.web.site import MARKUP, ODD_NAME, Site


def next_event(lines):
    name = next(line for line in lines if line.startswith("event: "))
    return name.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))


def web_process(supervisor):
    for child in psutil.Process(supervisor.pid).children():
        if child.status() != psutil.STATUS_ZOMBIE and "sched_supervisor.web" in child.cmdline():
            return child
    return None


@pytest.mark.parametrize(
    ("path", "code", "cause"),
    [
        ("/runs/99999999", 404, "not in the history"),
        ("/runs/abc", 400, "'abc'"),
        (f"/runs/{10**30}", 400, "the run's id"),
        ("/runs/1/output?after=x", 400, "after"),
        ("/job?name=jobs.ecko", 404, "jobs.ecko"),
        ("/job", 400, "the job's name"),
        ("/job?name=%00", 400, "the job's name"),
        ("/runs?state=broken", 400, "broken"),
        ("/runs?since=soon", 400, "since must be"),
        ("/runs?before=-1", 400, "before"),
        ("/?range=1y", 400, "5m, 1h, 24h"),
        ("/jobs?page=0", 400, "page"),
        ("/events?channel=%00", 400, "channel"),
        ("/events?" + "event=a&" * 101, 400, "100"),
    ],
)
def test_a_bad_address_gets_an_error_that_names_the_cause(site, path, code, cause):
    answer = site.http.get(path)
    assert (answer.status_code, cause in answer.text) == (code, True), answer.text


@pytest.mark.parametrize(
    ("path", "form", "cause"),
    [
        ("run?job=jobs.echo", {}, "missing a required argument"),
        ("run?job=jobs.echo", {"arguments": "[1,"}, "not JSON"),
        ("run?job=jobs.echo", {"arguments": "7"}, "array"),
        ("run?job=jobs.echo", {"arguments": "[" * 200 + "]" * 200}, "100"),
        ("delete", {}, "Select some runs"),
        ("delete?job=jobs.echo", {}, "name a state"),
        ("retry?state=broken", {}, "state"),
        ("pause", {}, "Select some jobs"),
        ("pause?job=", {}, "Select some jobs"),
    ],
)
def test_a_bad_action_is_refused_with_its_cause(site, path, form, cause):
    answer = site.http.post(f"/actions/{path}", data=form)
    assert (answer.status_code, cause in answer.text) == (400, True), answer.text
    assert not site.client.status().paused


@pytest.mark.parametrize("declared", [True, False])
def test_an_action_takes_a_body_of_one_mib_and_no_more(site, declared):
    def post(size):
        body = b"arguments=[1]".ljust(size, b"+")
        return site.http.post("/actions/run?job=jobs.echo", content=body if declared else iter([body]))

    assert (post(MIB).status_code, post(MIB + 1).status_code) == (200, 413)


def test_paging_through_a_filter_lists_every_run_once(site):
    runs = site.client.using(delay="1h", queue="paged").enqueue_many("jobs.echo", [(n,) for n in range(120)])
    seen, link = [], "/runs?queue=paged&state=queued&since=1h"
    while link:
        html = site.http.get(link).text
        seen += map(int, re.findall(r'name="run" value="(\d+)"', html))
        older = re.search(r'href="([^"]+)">Older', html)
        link = older and unescape(older[1])
    assert seen == [run.id for run in reversed(runs)]


def test_a_bulk_change_takes_all_that_match_and_no_others(site):
    site.client.using(delay="1h", queue="bulk").enqueue_many("jobs.echo", [(n,) for n in range(1200)])
    spared = site.client.using(delay="1h").enqueue("jobs.echo", 0)
    answer = site.http.post("/actions/cancel?state=queued&queue=bulk")
    assert answer.json()["message"] == "Cancelled 1,200 runs."
    assert spared.status().state == "queued"


def test_a_runs_page_leads_to_its_tenants_runs_which_can_be_cancelled_together(site):
    later = site.client.using(delay="1h")
    run = later.using(limit_key="<b>&", unique="<i>", expires="2h").enqueue("jobs.echo", 0)
    spared = later.using(limit_key="other").enqueue("jobs.echo", 0)

    page = site.http.get(f"/runs/{run.id}").text
    assert ">&lt;i&gt;</a></dd>" in page
    assert "<dt>Expires</dt>" in page
    link = unescape(re.search(r'<dt>Limit key</dt><dd><a href="([^"]+)"', page)[1])
    listing = site.http.get(f"{link}&state=queued").text
    assert re.findall(r'name="run" value="(\d+)"', listing) == [str(run.id)]
    site.http.post(unescape(re.search(r'"(/actions/cancel\?[^"]+)"', listing)[1]))
    assert (run.status().state, spared.status().state) == ("cancelled", "queued")


def test_running_again_keeps_the_arguments(site):
    first = site.finished("jobs.echo", {"day": date(2030, 1, 2)})
    location = site.http.post(f"/actions/again?run={first.id}").json()["location"]
    assert site.client.get(int(location.removeprefix("/runs/"))).result(60) == {"day": date(2030, 1, 2)}


def test_plain_output_cannot_steer_a_terminal(site):
    run = site.finished("jobs.echo", "\x1b[2Jred")
    assert site.http.get(f"/runs/{run.id}/output.txt").text == "\\x1b[2Jred\n"


def test_the_life_cycle_is_streamed_and_can_be_filtered(site):
    with site.http.stream("GET", "/events?event=retrying&event=failed&job=jobs.needs") as answer:
        assert answer.headers["content-type"].startswith("text/event-stream")
        site.finished(ODD_NAME)
        run, lines = site.finished("jobs.needs", "absent"), answer.iter_lines()
        events = [next_event(lines), next_event(lines)]
    assert [(name, event["run"]) for name, event in events] == [("retrying", run.id), ("failed", run.id)]
    assert "FileNotFoundError" in events[1][1]["data"]["error"]


def test_a_jobs_own_events_are_streamed_as_json_whatever_they_hold(site):
    text = "a\n\nevent: forged\r\u2028\x9b"
    with site.http.stream("GET", "/events?channel=day:*") as answer:
        lines = answer.iter_lines()
        for sent, expected in (
            ([text, date(2030, 1, 2), {1}], [text, "2030-01-02", [1]]),
            ("\ud800", "'\\ud800'"),
        ):
            site.finished("jobs.announce", "day:7", sent)
            name, event = next_event(lines)
            assert (name, event["channel"], event["data"]) == ("changed", "day:7", expected)


def test_metrics_count_outcomes_times_depth_and_crashes(site):
    def scrape():
        families = text_string_to_metric_families(site.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    before = scrape()
    assert before["sched_runs_total", "jobs.crash", "failed"] == 0
    for job in "jobs.nightly", "jobs.crash", ODD_NAME:
        site.finished(job)
    site.client.using(delay="1h", queue="metered").enqueue("jobs.echo", 0)
    after = scrape()
    for key in [
        ("sched_runs_total", "jobs.nightly", "succeeded"),
        ("sched_runs_total", ODD_NAME, "failed"),
        ("sched_crashes_total", "jobs.crash"),
        ("sched_run_duration_seconds_bucket", "jobs.nightly", "+Inf"),
        ("sched_run_wait_seconds_count", "jobs.nightly"),
        ("sched_queue_depth", "metered", "delayed"),
    ]:
        assert after[key] - before.get(key, 0) == 1, key
    success = site.client.why("jobs.nightly").job.last_success_at.timestamp()
    assert after["sched_job_last_success_timestamp_seconds", "jobs.nightly"] == success


def test_metrics_name_the_format_that_they_are_in(site):
    assert site.http.get("/metrics").headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"


def test_a_command_in_a_sentence_is_set_as_code_and_the_rest_stays_text(site):
    site.client.pause(ODD_NAME)
    html = site.http.get("/job", params={"name": ODD_NAME}).text
    site.client.resume(ODD_NAME)
    assert "The job is paused: <code>sched resume &#39;../&lt;img" in html


def test_a_name_in_a_sentence_is_taken_neither_for_a_command_nor_for_a_run(site):
    name = "it's `a` Run 3"
    site.client.schedule("jobs.echo", name, every("30d"), args=(1,))
    site.client.pause("jobs.echo", schedule=name)
    html = unescape(site.http.get("/job?name=jobs.echo").text)
    site.client.unschedule("jobs.echo", name)
    assert (
        f"The schedule {name} is paused: <code>sched resume jobs.echo --schedule {quote(name)}</code>" in html
    )


def test_times_are_shown_in_a_zone_that_has_no_name(supervisor):
    site = Site(
        supervisor, "from sched_jobs import every, job\n@job(every('1h'))\ndef idle(): ...", TZ="JST-9"
    )
    assert " JST (UTC+09:00)" in site.http.get("/timeline").text


def test_the_dashboard_is_restarted_and_never_outlives_its_supervisor(supervisor):
    site = Site(supervisor)
    with site.http.stream("GET", "/events"):
        first = web_process(supervisor)
        first.send_signal(signal.SIGTERM)
        supervisor.wait_for_log("The web process exited")
    assert site.http.get("/").status_code == 200
    second = web_process(supervisor)
    supervisor.kill()
    wait_until(lambda: not is_alive(second.pid))
    assert "Traceback" not in supervisor.log


def test_a_job_offers_resume_for_its_own_pause_and_not_for_its_queues(site):
    for scope, offer in ({"queue": "slow"}, "pause"), ({"job": "jobs.stepwise"}, "resume"):
        site.client.pause(**scope)
        html = site.http.get("/job?name=jobs.stepwise").text
        site.client.resume(**scope)
        assert re.findall(r"/actions/(pause|resume)", html) == [offer]


def test_a_waiting_workflow_says_what_for_and_is_linked_with_its_steps(site):
    run = site.client.enqueue("jobs.approval", MARKUP)
    wait_until(lambda: "message" in (run.status().waits_for or ""))
    [step] = run.status().steps
    own, listed, steps, of_step = (
        site.http.get(path).text
        for path in (
            f"/runs/{run.id}",
            "/runs?job=jobs.approval",
            f"/runs?parent={run.id}",
            f"/runs/{step.id}",
        )
    )
    for text in own, listed:
        assert f"Waits for the message {MARKUP!r}" in unescape(text)
        assert "<img src=x" not in text
        assert "in 2d23h" in text
    assert "Due " not in own
    assert re.findall(r'data-row data-key="(\d+)"', own + steps) == [str(step.id)] * 2
    assert f'id="parent" href="/runs/{run.id}"' in of_step
    site.client.delete(run)
