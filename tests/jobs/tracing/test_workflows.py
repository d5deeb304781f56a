"""A workflow and its steps are one trace, in which replays repeat nothing."""

from contextlib import nullcontext
from datetime import UTC, datetime

import pytest
import sentry_sdk
from opentelemetry.trace import StatusCode

from sched_jobs import around_run, context, daily, job, on_enqueue, workflow
from tests.jobs.tracing.test_sentry import request

pytestmark = pytest.mark.sched(start=datetime(2030, 1, 1, tzinfo=UTC), only=[], raise_errors=False)


@job(name="traced.step")
def step(number):
    return context().meta


@workflow(daily("08:00", tz="UTC"), name="traced.flow", timeout="1m")
def flow():
    step(1)
    context().sleep("2h")
    step(2)


def start(sched, is_scheduled, request):
    with nullcontext() if is_scheduled else request():
        sched.only(flow) if is_scheduled else flow.enqueue()


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_opentelemetry_has_one_trace_with_one_send_for_each_step(sched, otel, is_scheduled):
    start(sched, is_scheduled, lambda: otel.span("request"))
    sched.advance("1d")

    spans = otel.named("")
    assert len({span.context.trace_id for span in spans}) == 1
    assert [span.parent for span in spans].count(None) == 1
    assert len(otel.named("send traced.step")) == len(otel.named("process traced.step")) == 2
    endings = [span.attributes["messaging.sched.ending"] for span in otel.named("process traced.flow")]
    assert endings == ["suspended"] * 3 + ["succeeded"]
    assert {(span.status.status_code, span.events) for span in spans} == {(StatusCode.UNSET, ())}


def test_each_slot_of_a_workflow_has_a_trace_of_its_own(sched, otel):
    sched.only(flow)
    sched.advance("2d")

    assert len({span.context.trace_id for span in otel.named("")}) == 2


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_sentry_has_one_trace_with_one_publish_for_each_step(sched, sentry, is_scheduled):
    inbox = sentry(traces_sample_rate=1.0)
    start(sched, is_scheduled, request)
    sched.advance("1d")
    sentry_sdk.flush()

    publishes, processes = inbox.spans("queue.publish"), inbox.spans("queue.process")
    assert (len(publishes), len(processes)) == (2 if is_scheduled else 3, 6)
    assert len({span.trace for span in publishes + processes}) == 1
    assert all(span.is_ok for span in processes)
    assert inbox.events == []


def test_waits_and_cancels_are_never_errors_and_an_event_is_sent_once(sched, sentry, otel):
    inbox = sentry()

    @around_run
    def report():
        try:
            yield
        except BaseException:
            sentry_sdk.capture_exception()
            raise

    @workflow
    def anxious():
        sentry_sdk.capture_message("Begun.")
        try:
            step(1)
            context().receive("never")
        except BaseException:
            sentry_sdk.capture_exception()
            raise

    run = anxious.enqueue()
    sched.drain()
    run.cancel()

    assert run.wait().state == "cancelled"
    assert [event.get("message") for event in inbox.events] == ["Begun."]
    assert {(span.status.status_code, span.events) for span in otel.named("")} == {(StatusCode.UNSET, ())}


@pytest.mark.parametrize("status", ["ok", "error"])
def test_a_scheduled_workflow_has_one_check_in_that_closes_when_it_finishes(sched, sentry, status):
    inbox = sentry()
    sched.only(flow)
    sched.advance("9h")
    assert inbox.statuses == ["in_progress"]
    if status == "error":
        sched.client.cancel(job=flow.name)
    sched.advance("2h")

    assert inbox.statuses == ["in_progress", status]
    assert len({check_in["check_in_id"] for check_in in inbox.check_ins}) == 1
    assert inbox.check_ins[0]["monitor_config"]["max_runtime"] == 28 * 24 * 60


def test_an_enqueue_hook_is_called_once_for_each_step(sched):
    calls = []

    @on_enqueue
    def count(meta):
        calls.append(None)
        meta.update(context().meta, call=str(len(calls)))

    flow.using(meta={"tenant": "7"}).enqueue().result()

    assert [run.result for run in sched.runs(step)] == [{"tenant": "7", "call": call} for call in "23"]
    assert len(calls) == 3
