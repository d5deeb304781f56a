"""Sentry's real SDK under the fixture: errors and traces."""

import asyncio
import logging
import sys
from dataclasses import dataclass
from uuid import uuid4

import pytest
import sentry_sdk

from sched_jobs import AsyncClient, Fail, Retry, RetryAfter, context, every, job
from sched_jobs.sentry import SchedIntegration
from sched_supervisor import Scheduler
from tests.harness import TIMEOUT
from tests.jobs.tracing.sentry_inbox import exception_of

IS_RELEASE_2 = sentry_sdk.VERSION.startswith("2.")
log = logging.getLogger("shop")


@pytest.fixture(autouse=True)
def _jobs_may_fail(sched):
    sched.raise_errors = False


def request():
    return (sentry_sdk.start_transaction if IS_RELEASE_2 else sentry_sdk.start_span)(name="request")


def test_each_failed_attempt_is_an_unhandled_error_with_its_run(sched, sentry):
    inbox = sentry()
    run = job(name="ship", retry=Retry(attempts=2))(lambda: 1 / 0).using(queue="post").enqueue()
    sched.advance("1h")

    about = {"sched.job": "ship", "sched.run_id": str(run.id), "sched.queue": "post"}
    assert [event["tags"] for event in inbox.events] == [
        about | {"sched.attempt": "1", "sched.last_attempt": "no"},
        about | {"sched.attempt": "2", "sched.last_attempt": "yes"},
    ]
    for event in inbox.events:
        error = exception_of(event)
        assert (event["transaction"], error["type"]) == ("ship", "ZeroDivisionError")
        assert (error["mechanism"]["type"], error["mechanism"]["handled"]) == ("sched", False)


@pytest.mark.parametrize("send_arguments", [False, True])
def test_arguments_and_meta_are_sent_only_on_request_even_as_local_variables(sched, sentry, send_arguments):
    inbox = sentry(send_arguments=send_arguments, attach_stacktrace=True)
    private = to, cc, user = [uuid4().hex for _ in range(3)]  # Events have this file's lines.

    @job(name="mail")
    def mail(to, cc):
        meta = context().meta
        sentry_sdk.capture_message("Sending.")
        log.error("No answer.", stack_info=True)
        raise KeyError(len(meta)) from OSError()

    mail.using(meta={"user": user}).enqueue(to, cc=cc)
    sched.drain()

    assert [[text in str(event) for text in private] for event in inbox.events] == [[send_arguments] * 3] * 3
    message, _, error = inbox.events
    assert "mail" in [frame["function"] for frame in message["threads"]["values"][0]["stacktrace"]["frames"]]
    if send_arguments:
        assert (error["extra"]["sched.args"], error["extra"]["sched.kwargs"]) == ([to], {"cc": cc})
        assert exception_of(error)["stacktrace"]["frames"][-1]["vars"]["to"] == repr(to)


@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize(("kind", "tags"), [(Fail, ["yes"]), (KeyError, ["yes"]), (OSError, ["no", "yes"])])
def test_an_error_that_ends_its_run_early_is_tagged_as_the_last(sched, sentry, kind, tags, is_logged):
    inbox = sentry()

    @job(name="ship", retry=Retry(attempts=2, on=OSError))
    def ship():
        try:
            raise kind("no")
        except kind:
            if is_logged:
                log.exception("Shipping failed.")
            raise

    ship.enqueue()
    sched.advance("1h")

    assert [event["tags"]["sched.last_attempt"] for event in inbox.events] == tags


def test_retry_after_is_never_an_event_even_if_logged_or_grouped_and_nor_is_a_clean_exit(sched, sentry):
    inbox = sentry()

    @job(name="poll")
    def poll():
        try:
            if context().attempt == 1:
                raise RetryAfter(1)
            if context().attempt == 2:
                raise ExceptionGroup("tasks", [RetryAfter(1)])
        except Exception:
            log.exception("Polling failed.")
            raise
        sys.exit(0)

    poll.enqueue().result()

    assert (sched.runs()[0].attempts, inbox.events) == (3, [])


@dataclass
class Payment:
    id: int


def test_fail_and_arguments_that_do_not_fit_are_errors(sched, sentry):
    inbox = sentry()

    @job(name="refund")
    def refund(payment: Payment):
        raise Fail("no such payment")

    refund.enqueue(Payment(7))
    sched.client.enqueue("refund", {"number": 7})
    sched.drain()

    assert inbox.errors == [("Fail", "1"), ("InvalidArguments", "1")]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_that_is_logged_and_raised_is_one_event(sched, sentry, is_async):
    inbox = sentry()

    def plain():
        try:
            raise KeyError("cart")
        except KeyError:
            log.exception("No cart.")
            log.error("Giving up.", exc_info=OSError())
            raise

    async def awaited():
        await asyncio.to_thread(plain)

    job(name="ship")(awaited if is_async else plain).enqueue()
    sched.drain()

    assert inbox.errors == [("KeyError", "1"), ("OSError", "1")]


def test_an_embedded_schedulers_own_log_does_not_double_the_event(sentry, caplog):
    inbox = sentry()
    scheduler = Scheduler()
    scheduler.every("broken", 60, lambda: 1 / 0)
    scheduler.run_pending()

    assert [record.name for record in caplog.records] == ["sched.scheduler"]
    assert inbox.errors == [("ZeroDivisionError", "1")]


def test_a_run_has_the_tags_from_the_boot_and_none_of_another_run(sched, sentry):
    inbox = sentry()
    sentry_sdk.set_tag("region", "eu")
    sentry_sdk.add_breadcrumb(message="boot")

    @job(name="ship")
    def ship(name):
        sentry_sdk.set_tag(name, "yes")
        sentry_sdk.add_breadcrumb(message=name)
        raise KeyError(name)

    ship.enqueue_many([("a",), ("b",)])
    sched.drain()
    sentry_sdk.capture_message("afterwards")

    tags = [{name for name in event["tags"] if "." not in name} for event in inbox.events]
    crumbs = [[crumb["message"] for crumb in event["breadcrumbs"]["values"]] for event in inbox.events]
    assert tags == [{"region", "a"}, {"region", "b"}, {"region"}]
    assert crumbs == [["a"], ["b"], ["boot"]]
    assert "sched.job" not in inbox.events[2]["tags"]


def test_the_requests_trace_goes_on_through_retries_and_followers(sched, sentry):
    inbox = sentry(traces_sample_rate=1.0)
    ship = job(name="ship", retry=Retry(attempts=2))(lambda: 1 / (context().attempt - 1))
    with request() as parent:
        job(name="mail")(lambda: None).using(after=ship.enqueue()).enqueue()
    sched.advance("1h")
    sentry_sdk.flush()

    first, second = inbox.spans("queue.publish")
    attempts = inbox.spans("queue.process")
    assert (first.parent, first.data["messaging.message.id"]) == (parent.span_id, "1")
    assert [(span.parent, span.is_ok) for span in attempts] == [
        (first.id, False),
        (first.id, True),
        (second.id, True),
    ]
    assert [span.data["messaging.message.retry.count"] for span in attempts] == [0, 1, 0]
    assert {span.trace for span in attempts} == {parent.trace_id}
    assert [event["contexts"]["trace"]["span_id"] for event in inbox.events] == [attempts[0].id]


def test_enqueues_that_overlap_are_each_a_child_of_the_request(supervisor, sentry):
    inbox = sentry(traces_sample_rate=1.0)
    supervisor.serve("from sched_jobs import job\nship = job(name='ship')(lambda: None)", workers=1)
    client = AsyncClient(str(supervisor.state), timeout=TIMEOUT)

    async def view():
        await asyncio.gather(*(client.enqueue("ship") for _ in range(3)))
        await client.enqueue("ship")

    with request() as parent:
        asyncio.run(view())
    sentry_sdk.flush()

    assert [span.parent for span in inbox.spans("queue.publish")] == [parent.span_id] * 4


def test_without_spans_an_error_still_has_the_trace_of_its_request(sched, sentry):
    inbox = sentry()
    sentry_sdk.capture_message("in the request")
    job(name="ship")(lambda: 1 / 0).enqueue()
    sched.drain()

    in_request, in_job = (event["contexts"]["trace"]["trace_id"] for event in inbox.events)
    assert in_request == in_job


@pytest.mark.parametrize("rate", [None, 1.0])
def test_each_scheduled_run_has_a_trace_of_its_own_which_its_check_ins_share(sched, sentry, rate):
    inbox = sentry(traces_sample_rate=rate)
    sched.only(job(every("1m"), name="tick")(lambda: 1 / 0))
    with request() as test:
        sched.advance("2m")

    first, second = (event["contexts"]["trace"]["trace_id"] for event in inbox.events)
    assert len({first, second, test.trace_id}) == 3
    assert [each["contexts"]["trace"]["trace_id"] for each in inbox.check_ins] == [first] * 2 + [second] * 2


def test_a_client_without_the_integration_hears_nothing(sched, sentry):
    inbox = sentry()
    transport = type(sentry_sdk.get_client().transport)
    sentry_sdk.init(
        dsn="http://key@127.0.0.1/1", transport=transport, release="1", default_integrations=False
    )
    job(name="ship")(lambda: 1 / 0).enqueue()
    sched.drain()

    assert (inbox.events, sched.runs()[0].meta) == ([], {})


def test_monitors_must_be_a_flag_or_a_function():
    with pytest.raises(TypeError, match="monitors must be"):
        SchedIntegration(monitors=["shop.report"])
