"""An action does what was confirmed, once, and its answer says what is true."""

import os
import re
import time
from contextlib import closing
from datetime import UTC, datetime
from html import unescape

import pytest

from sched_jobs import every
from tests.harness import TIMEOUT, Supervisor, wait_until
from tests.supervisor.web.shop import JOBS
from tests.supervisor.web.site import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Supervisor(tmp_path_factory.mktemp("shop"))) as one, closing(Site(one, JOBS)) as site:
        yield site


def new_key(age=0):
    return f"{int((time.time() - age) * 1000)}-{os.urandom(8).hex()}"


def act(site, path, **form):
    return site.http.post(f"/actions/{path}", data=form).json()


def ask(site, path, **form):
    return site.http.post(f"/questions/{path}", data=form).json()


def refusal(site, path, **form):
    answer = site.http.post(f"/actions/{path}", data=form)
    assert answer.status_code == 400, answer.text
    return answer.text


def new_run(site, answer):
    return site.client.get(int(answer["location"].removeprefix("/runs/")))


def failed(site, count, **options):
    runs = site.client.using(**options).enqueue_many("jobs.declined", [()] * count)
    for run in runs:
        run.wait(TIMEOUT)
    return runs


def delayed(site, count, **options):
    return site.client.using(delay="1h", **options).enqueue_many("jobs.plain", [()] * count)


def test_a_resent_order_gets_its_first_answer_and_has_no_second_effect(site):
    (run,) = failed(site, 1)
    orders = [
        ("run?job=jobs.payout", {"arguments": '["resent"]'}),
        (f"again?run={site.finished('jobs.payout', 'resent').id}", {}),
        (f"retry?run={run.id}", {}),
    ]
    for path, form in orders:
        key = new_key()
        first = act(site, path, once=key, **form)
        wait_until(lambda: not site.client.runs(state="queued") + site.client.runs(state="running"))
        assert act(site, path, once=key, **form) == first
    assert len(site.client.runs(job="jobs.payout")) == 3
    assert run.status().attempts == 2


def test_a_resent_pause_does_not_undo_a_later_resume(site):
    key = new_key()
    act(site, "pause?job=jobs.plain", once=key)
    site.client.resume("jobs.plain")
    act(site, "pause?job=jobs.plain", once=key)
    assert not site.client.why("jobs.plain").job.paused


def test_an_order_that_the_store_may_have_forgotten_is_refused(site):
    before = site.client.runs(job="jobs.plain")
    assert "too late" in refusal(site, "run?job=jobs.plain", once=new_key(age=250))
    assert "once must be" in refusal(site, "run?job=jobs.plain", once="7")
    assert site.client.runs(job="jobs.plain") == before


def test_a_form_that_the_browser_sent_without_asking_does_nothing(site):
    (run,) = failed(site, 1)
    answer = site.http.post(f"/actions/delete?run={run.id}", headers={"Accept": "text/html"})
    assert (answer.status_code, run.status().state) == (400, "failed")


def test_a_plan_changes_the_runs_that_it_counted_in_every_chunk_and_once(site):
    delayed(site, 1203, queue="planned")
    question = ask(site, "cancel?queue=planned&waiting=delayed&since=1h")
    assert question["text"] == "This will cancel 1,203 runs."
    later = delayed(site, 40, queue="planned")
    order = {"plan": question["plan"], "once": new_key()}
    assert act(site, "cancel?queue=planned", **order)["message"] == "Cancelled 1,203 runs."
    assert {run.id for run in site.client.runs(queue="planned", state="queued")} == {run.id for run in later}
    site.client.pause(queue="planned")
    site.client.retry(queue="planned", state="cancelled")
    act(site, "cancel?queue=planned", **order)
    assert site.client.delete(queue="planned", state="queued") == 1243


def test_a_plan_serves_only_its_own_action(site):
    (run,) = failed(site, 1)
    plan = ask(site, f"delete?run={run.id}")["plan"]
    assert "is to delete" in refusal(site, "retry", plan=plan)
    assert "cannot be read" in refusal(site, "delete", plan=plan[:20])
    assert run.status().attempts == 1


def test_a_deleted_row_does_not_fail_its_selection(site):
    runs = delayed(site, 3)
    site.client.delete(runs[1])
    answer = act(site, "cancel", run=[run.id for run in runs])
    assert answer["message"].startswith("Cancelled 2 runs. That leaves out 1 run")
    assert answer["tone"] == "warn"


def test_the_question_before_a_delete_tells_of_pending_work(site):
    (done,), (pending,) = failed(site, 1), delayed(site, 1)
    assert "pending" not in ask(site, f"delete?run={done.id}")["text"]
    text = ask(site, "delete", run=[done.id, pending.id])["text"]
    assert re.match(r"This will delete 2 runs.* 1 of them is still queued: .*pending work.*follow", text)
    assert "Nothing to delete" in ask(site, "delete?queue=nowhere")["message"]
    pending.cancel()


def test_a_run_in_its_grace_is_said_to_be_stopping(site):
    run = site.client.enqueue("jobs.stubborn", "enough")
    wait_until(lambda: run.status().state == "running")
    (waiting,) = delayed(site, 1)
    assert act(site, "cancel", run=[run.id, waiting.id])["message"] == "Cancelled 1 run. Stopping 1 run."
    assert 'class="badge stopping"' in site.http.get("/runs?job=jobs.stubborn").text
    site.supervisor.write("enough", "")
    run.wait(TIMEOUT)


def test_running_again_makes_the_same_run(site):
    script = """
        from datetime import UTC, datetime
        import jobs
        options = dict(timeout=7, limit_key="t7", queue="odd", priority=3, meta={"who": "me"})
        slot = datetime(2020, 1, 2, tzinfo=UTC)
        print(jobs.charge.using(scheduled_for=slot, **options).enqueue(jobs.Cash(1)).id)
    """
    old = site.client.show(site.supervisor.python(script).strip())
    run = new_run(site, act(site, f"again?run={old.id}"))
    assert run.result(TIMEOUT) == "Cash"
    new = run.status()
    assert (new.scheduled_for, new.timeout, new.limit_key) == (datetime(2020, 1, 2, tzinfo=UTC), 7, "t7")
    assert (new.queue, new.priority, new.meta, new.packed_call) == ("odd", 3, {"who": "me"}, old.packed_call)


def test_a_missed_slot_is_listed_as_missed_and_can_be_run_with_its_schedules_arguments(site):
    site.client.pause("jobs.payout")
    first = site.client.schedule("jobs.payout", "often", every("20ms"), args=("missed",)).next_at
    wait_until(lambda: time.time() > first.timestamp() + 0.3)
    site.client.resume("jobs.payout")
    (missed, *_) = wait_until(lambda: site.client.runs(job="jobs.payout", state="skipped"))[::-1]
    site.client.unschedule("jobs.payout", "often")
    listing = unescape(site.http.get("/runs?job=jobs.payout&state=skipped").text)
    assert 'class="badge missed"' in listing
    assert f"{missed.scheduled_for.astimezone():%H:%M:%S} to " in listing
    assert missed.error in listing
    assert new_run(site, act(site, f"again?run={missed.id}")).status().args == ("missed",)


def test_a_resume_says_which_pause_still_holds(site):
    def resume(query):
        return act(site, f"resume?{query}")["message"]

    for scope in {}, {"queue": "reports"}, {"job": "jobs.report"}:
        site.client.pause(**scope)
    assert resume("job=jobs.plain").startswith("Still paused, as everything is paused.")
    assert resume("queue=default").startswith("Still paused, as everything is paused.")
    assert re.search(r"Still paused by name: \d queues? and 1 job\.$", resume("everything=1"))
    assert resume("job=jobs.report&schedule=").startswith("Still paused, as the job is paused.")
    assert resume("job=jobs.report").startswith("Still paused, as queue reports is paused.")
    both = resume("job=jobs.report&job=jobs.plain")
    assert both == "Resumed 1 job. Still paused: 1, as queue reports is paused."
    assert resume("queue=reports") == "Resumed queue reports."
    assert resume("job=jobs.report") == "Resumed jobs.report."


def test_a_resume_tells_of_a_schedules_own_pause_and_of_its_own_queues(site):
    client = site.client
    client.using(queue="abroad").schedule("jobs.plain", "far", every("30d"))
    client.pause("jobs.plain", schedule="far")
    client.pause(queue="abroad")
    for query, words in {
        "everything=1": " and 1 schedule.",
        "job=jobs.plain": "Still paused, as each schedule is paused by itself.",
        "job=jobs.plain&schedule=far": "Still paused, as queue abroad is paused.",
        "queue=abroad": "Resumed queue abroad.",
    }.items():
        assert words in act(site, f"resume?{query}")["message"]
    client.pause(queue="default")
    assert act(site, "resume?job=jobs.plain&schedule=far")["tone"] == "good"
    client.resume(queue="default")
    client.unschedule("jobs.plain", "far")


def test_the_schedule_in_the_code_is_paused_without_its_job(site):
    for verb, is_paused in ("pause", True), ("resume", False):
        answer = act(site, f"{verb}?job=jobs.report&schedule=")
        assert answer["message"] == f"{verb.capitalize()}d the schedule in the code of jobs.report."
        why = site.client.why("jobs.report")
        assert (why.job.paused, why.schedules[0].paused) == (False, is_paused)


def test_a_message_reaches_its_workflow_or_is_said_not_to(site):
    run = site.client.enqueue("jobs.approval")
    path = f"send?run={run.id}"
    assert "not JSON" in refusal(site, path, name="verdict", value="yes")
    assert "name" in refusal(site, path, name="", value="1")
    assert (
        act(site, path, name="verdict", value='{"ok": true}')["message"] == f"Sent verdict to run {run.id}."
    )
    assert run.result(TIMEOUT) == {"ok": True}
    assert "has finished" in act(site, path, name="verdict")["message"]


def test_the_form_shows_types_and_defaults_but_none_that_may_be_secret(site):
    html = site.http.get("/job?name=jobs.invoice").text
    form = html[html.index('id="run-now"') :].partition("</form>")[0]
    rows = [unescape(re.sub("<.*?>", "", row)) for row in re.findall(r"<d[td]>(.*)</d[td]>", form)]
    assert dict(zip(rows[::2], rows[1::2], strict=True)) == {
        "tenant: int": "required",
        "day: date | None": "default null",
        "*lines: float": "optional",
        "currency: Literal['EUR', 'USD']": 'default "EUR"',
        "copies: int": "default 2",
        "speed: Speed": 'default "post"',
        "card: Card | None": "default null",
        "tags: list[str]": "default []",
        "api_key: str": "optional",
        "pin": "optional",
        "login": "optional",
        "home": "optional",
        "unknown: Any": "default null",
    }
    assert not re.search("hunter2|4711|tiger", repr(site.client.why("jobs.invoice").job.spec))


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ('["7"]', "tenant"),
        ('{"tenant": true}', "tenant"),
        ('{"tenant": null}', "tenant"),
        ('[7, "soon"]', "day"),
        ('[7, null, 1.5, "2"]', "*lines"),
        ('{"tenant": 7, "currency": "GBP"}', "currency"),
        ('{"tenant": 7, "tags": [1]}', "tags"),
    ],
)
def test_the_form_refuses_a_value_of_another_type(site, arguments, name):
    assert f"{name} must be of the type" in refusal(site, "run?job=jobs.invoice", arguments=arguments)


def test_the_form_reads_json_as_the_types_that_the_job_names(site):
    for arguments, got in {
        '[7, "2030-01-02", 3]': "(7, datetime.date(2030, 1, 2), (3.0,), None)",
        '{"tenant": 7, "card": {"number": 1}, "unknown": [1]}': "(7, None, (), Card(number=1))",
    }.items():
        assert new_run(site, act(site, "run?job=jobs.invoice", arguments=arguments)).result(TIMEOUT) == got


def test_the_form_keeps_every_digit_of_a_decimal(site):
    amount = "1234567890.123456789010"
    assert new_run(site, act(site, "run?job=jobs.refund", arguments=f"[{amount}]")).result(TIMEOUT) == amount


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/runs/abc", "the run's id must be a whole number"),
        ("/runs?parent=x", "parent must be a whole number"),
        ("/runs?state=broken", "state must be one of cancelled, failed"),
        ("/runs?queue=%00", "queue must be text of 1 to"),
        ("/jobs?page=0", "page must be a whole number from 1 on"),
    ],
)
def test_a_bad_value_is_refused_in_plain_words(site, path, words):
    text = site.http.get(path).text
    assert words in text
    assert "Expected" not in text


@pytest.mark.parametrize("parent", ["{}", "%23{}", "+{}"])
def test_a_button_takes_a_workflows_id_in_each_form_that_its_page_takes(site, parent):
    run = site.client.using(delay="1h").enqueue("jobs.approval")
    filters = f"state=queued&parent={parent.format(run.id)}"
    assert site.http.get(f"/runs?{filters}").status_code == 200
    answer = site.http.post(f"/questions/cancel?{filters}")
    run.cancel()
    assert "Nothing to cancel" in answer.text
