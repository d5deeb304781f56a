"""OpenTelemetry's real SDK under the fixture."""

import asyncio

import pytest
from opentelemetry import baggage, trace
from opentelemetry import context as otel_context
from opentelemetry.sdk.trace import Span, Tracer
from opentelemetry.trace import SpanKind, StatusCode
from sqlalchemy import NullPool, create_engine
from sqlalchemy.orm import Session

from sched_jobs import RetryAfter, UnknownJob, context, every, job
from sched_jobs.client.enqueue_hooks import Enqueuing, hooked, hooks
from sched_jobs.opentelemetry import instrument, uninstrument
from sched_protocol.limits import ENQUEUE_RUNS, MESSAGE_BYTES
from sched_protocol.requests import check_enqueue
from sched_protocol.values import pack_meta
from tests.harness import TIMEOUT


@pytest.fixture
def show():
    return job(name="show")(lambda: context().meta)


def with_baggage(text, work):
    token = otel_context.attach(baggage.set_baggage("cart", text))
    try:
        return work()
    finally:
        otel_context.detach(token)


@pytest.mark.parametrize("is_async", [False, True])
def test_the_requests_trace_goes_on_in_the_job_by_the_messaging_conventions(sched, otel, is_async):
    def plain():
        with otel.span("query"):
            return baggage.get_baggage("cart")

    async def awaited():
        return plain()

    ship = job(name="ship", queue="post")(awaited if is_async else plain)
    with otel.span("request"):
        run = with_baggage("7", (lambda: asyncio.run(ship.aenqueue())) if is_async else ship.enqueue)
    sched.drain()

    chain = request, send, process, _ = [otel.named(n)[0] for n in ("request", "send", "process", "query")]
    assert [span.parent.span_id for span in chain[1:]] == [span.context.span_id for span in chain[:-1]]
    assert {span.context.trace_id for span in chain} == {request.context.trace_id}
    assert [link.context.span_id for link in process.links] == [send.context.span_id]
    assert (send.name, send.kind) == ("send ship", SpanKind.PRODUCER)
    assert (process.name, process.kind) == ("process ship", SpanKind.CONSUMER)
    for span, operation in (send, "send"), (process, "process"):
        assert span.status.status_code is StatusCode.UNSET
        assert dict(span.attributes).items() >= {
            ("messaging.system", "sched"),
            ("messaging.operation.name", operation),
            ("messaging.operation.type", operation),
            ("messaging.destination.name", "ship"),
            ("messaging.message.id", str(run.id)),
            ("messaging.sched.queue", "post"),
        }
    assert sched.runs()[0].result == "7"


def test_one_trace_has_the_retries_followers_failure_handlers_and_jobs_that_jobs_enqueue(sched, otel, show):
    sched.raise_errors = False
    apologise = job(name="apologise")(lambda run: None)

    @job(name="charge", retry=1, on_failure=apologise)
    def charge():
        if context().attempt == 1:
            raise RetryAfter("1m")
        raise KeyError("declined")

    @job(name="pack")
    def pack():
        show.using(meta=context().meta).enqueue()

    with otel.span("request") as request:
        charge.using(after=pack.enqueue()).enqueue()
    sched.advance("1h")

    spans = otel.named("process")
    assert {span.context.trace_id for span in spans} == {request.get_span_context().trace_id}
    assert {span.name.split()[1] for span in spans} == {"pack", "show", "charge", "apologise"}
    assert otel.named("process show")[0].parent.span_id == otel.named("send show")[0].context.span_id
    assert otel.named("send show")[0].parent.span_id == otel.named("process pack")[0].context.span_id
    deferred, *failed = otel.named("process charge")
    assert (deferred.status.is_ok, deferred.events) == (True, ())
    assert deferred.attributes["messaging.sched.ending"] == "deferred"
    assert failed
    for attempt, span in enumerate(failed, 2):
        assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "KeyError")
        assert span.attributes["messaging.sched.attempt"] == attempt
        assert ["declined" in event.attributes["exception.stacktrace"] for event in span.events] == [True]


def test_a_run_keeps_its_trace_through_a_commit_and_an_outage(supervisor, otel):
    supervisor.serve("from sched_jobs import *\nshow = job(name='show')(lambda: context().meta)", workers=1)
    supervisor.stop()
    engine = create_engine("sqlite://", poolclass=NullPool)
    with Session(engine) as session, session.begin(), otel.span("request") as request:
        run = supervisor.client.using(connection=session).enqueue("show")
    supervisor.restart()

    [send] = otel.named("send")
    ids = [f"{request.get_span_context().trace_id:032x}", f"{send.context.span_id:016x}"]
    assert run.result(TIMEOUT)["traceparent"].split("-")[1:3] == ids
    assert "messaging.message.id" not in send.attributes


def test_a_scheduled_run_starts_a_trace_of_its_own_whatever_is_current_or_was_left_behind(sched, otel):
    @job(every("1m"), name="tick")
    def tick():
        found = dict(baggage.get_all())
        otel_context.attach(baggage.set_baggage("left", "behind"))
        return found

    sched.only(tick)
    with otel.span("test") as test:
        with_baggage("7", lambda: sched.advance("2m"))
        assert trace.get_current_span() is test

    first, second = otel.named("process")
    assert (first.parent, second.parent, first.links) == (None, None, ())
    assert first.context.trace_id != second.context.trace_id
    assert [run.result for run in sched.runs()] == [{}, {}]


def test_many_runs_share_one_send_span(sched, otel, show):
    show.enqueue_many([()] * 3)
    sched.drain()

    [send] = otel.named("send")
    assert send.attributes["messaging.batch.message_count"] == 3
    assert "messaging.message.id" not in send.attributes
    assert [span.parent.span_id for span in otel.named("process")] == [send.context.span_id] * 3


def test_an_enqueue_that_is_refused_is_an_error_of_its_span(sched, otel):
    with pytest.raises(UnknownJob):
        sched.client.enqueue("nothing")

    [send] = otel.named("send nothing")
    assert send.status.status_code is StatusCode.ERROR
    assert send.attributes["error.type"].endswith("UnknownJob")


@pytest.mark.parametrize(
    ("own", "cart", "names"),
    [
        (0, 10, ["baggage", "traceparent"]),
        (0, 3000, ["traceparent"]),
        (1950, 40, ["traceparent"]),
        (2030, 1, []),
    ],
)
def test_headers_take_only_the_room_that_is_left_and_baggage_gives_way_first(
    sched, otel, show, own, cart, names
):
    run = with_baggage("x" * cart, show.using(meta={"own": "x" * own}).enqueue)

    assert sorted(run.result()) == sorted(["own", *names])


@pytest.mark.parametrize(("call", "names"), [(5, ["traceparent"]), (MESSAGE_BYTES // ENQUEUE_RUNS, [])])
def test_headers_never_make_the_largest_enqueue_too_large(otel, call, names):
    enqueuing = Enqueuing(None, "show", None, ENQUEUE_RUNS, {}, size=call * ENQUEUE_RUNS)

    def enqueue():
        with hooked(enqueuing):
            check_enqueue([bytes(call)] * ENQUEUE_RUNS, 0, None, pack_meta(enqueuing.meta))

    with_baggage("x" * 1000, enqueue)
    assert [*enqueuing.meta] == names


def test_a_trace_that_the_application_names_itself_is_kept_and_nonsense_does_no_harm(sched, otel, show):
    for header in f"00-{'a' * 32}-{'b' * 16}-01", "nonsense":
        assert show.using(meta={"traceparent": header}).enqueue().result() == {"traceparent": header}

    named, nonsense = otel.named("process")
    assert (f"{named.context.trace_id:x}", nonsense.parent) == ("a" * 32, None)


@pytest.mark.parametrize(("owner", "method"), [(Tracer, "start_span"), (Span, "set_attributes")])
def test_a_tracer_that_raises_fails_neither_the_enqueue_nor_the_job(
    sched, otel, caplog, monkeypatch, owner, method
):
    monkeypatch.setattr(owner, method, lambda *_, **__: 1 / 0)

    assert job(name="answer")(lambda: 42).enqueue().result() == 42
    assert caplog.text.count("A tracer has failed") == 2
    assert trace.get_current_span() is trace.INVALID_SPAN


def test_a_second_call_doubles_nothing_and_uninstrument_leaves_nothing(sched, otel, show):
    instrument(otel.provider)
    show.enqueue().result()
    uninstrument()

    assert (show.enqueue().result(), hooks) == ({}, [])
    assert [span.name for span in otel.named("")] == ["send show", "process show"]
