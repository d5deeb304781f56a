"""These functions take a Client's requests straight into an engine in this process."""

from collections.abc import Callable
from queue import Empty, Queue
from typing import Any

from msgspec.structs import replace

from sched_protocol.requests import Answer, Request
from sched_protocol.wire import Reply, Unreadable, decode_request, encode_request, new_request_id
from sched_supervisor.engine import IncomingRequest

from .engine import InProcessEngine


def post(engine: InProcessEngine, request: Request[Any]) -> Queue[Reply]:
    """The reply is there on return, unless the request waits for something."""
    replies = Queue[Reply]()
    try:
        # Decoding is what checks a request's limits.
        request_id, checked = decode_request(encode_request(new_request_id(), request))
    except Unreadable as error:
        replies.put(error.reply)
    else:
        engine.turn(IncomingRequest(replies.put, request_id, checked))
        if engine.pool.events:
            engine.turn()
    return replies


class DirectTransport:
    """This transport waits in real time, while another thread drives the engine."""

    def __init__(self, submit: Callable[[Request[Any]], Queue[Reply]]) -> None:
        self._submit = submit

    def request(self, request: Request[Answer]) -> Answer:
        try:
            reply = self._submit(request).get(timeout=getattr(request, "wait", 0))
        except Empty:
            reply = self._submit(replace(request, wait=0)).get_nowait()
        return reply.answer_to(request)

    async def arequest(self, request: Request[Answer]) -> Answer:
        import asyncio

        return await asyncio.to_thread(self.request, request)
