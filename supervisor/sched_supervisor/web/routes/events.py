"""`/events` streams a channel's events as server-sent events."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sched_jobs import MISSED
from sched_jobs.client.events import AsyncSubscription
from sched_protocol.errors import SchedError
from sched_protocol.jobs import Name
from sched_protocol.limits import EVENT_BYTES
from sched_protocol.records import RUNS_CHANNEL, Event
from sched_protocol.text import one_line
from sched_protocol.values import show
from sched_supervisor.web.queries import checked, client_of

_HEARTBEAT_SECONDS = 15


async def events(request: Request) -> Response:
    query = request.query_params
    channel = checked(query.get("channel") or RUNS_CHANNEL, Name, "channel")
    names = checked(query.getlist("event"), list[Name], "event")
    stream = _stream(client_of(request).events(channel, names=names), query.get("job"))
    await anext(stream)  # subscribes, so that whoever has seen the headers misses nothing
    return StreamingResponse(stream, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


async def _stream(subscription: AsyncSubscription, job: str | None) -> AsyncIterator[str]:
    await subscription.__aenter__()
    try:
        yield ""
        yield "retry: 1000\n\n"
        with suppress(SchedError):  # the reader connects again, and then learns the cause
            while True:
                event = await subscription.get(_HEARTBEAT_SECONDS)
                if event is None:
                    yield ": alive\n\n"
                elif not job or event.job == job or event.event == MISSED:
                    yield _message(event)
    finally:
        # A reader that leaves cancels this task, which would cancel the unsubscribing too.
        with anyio.move_on_after(1, shield=True):
            await subscription.aclose()


def _message(event: Event) -> str:
    fields = {name: getattr(event, name) for name in ("channel", "event", "at", "run", "job")}
    try:
        data = msgspec.json.encode(fields | {"data": event.data}, enc_hook=str)
    except (TypeError, ValueError):  # JSON has no form for it, as with a lone surrogate
        data = msgspec.json.encode(fields | {"data": show(event.packed_data, EVENT_BYTES)})
    # The second pass leaves only ASCII, which neither steers a terminal nor ends a line.
    return f"event: {one_line(event.event)}\ndata: {json.dumps(json.loads(data))}\n\n"
