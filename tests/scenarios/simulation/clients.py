"""The model clients send each request again until it is answered, or leave an enqueue in the inbox."""

from collections.abc import Callable
from itertools import count
from typing import Any

from sched_protocol import requests
from sched_protocol.errors import InDoubt, ReloadFailed, StoreFailed, TryAgain, UnknownJob, UnknownRun
from sched_protocol.wire import Reply, encode_request
from sched_supervisor.engine import IncomingRequest
from sched_supervisor.engine.turn import InboxNotified, TurnInput

from .inbox import Inbox
from .jobs import ENQUEUED
from .observer import Broken, Observer
from .world import World

_RESEND_SECONDS = 1.0


class Clients:
    def __init__(
        self, world: World, observer: Observer, deliver: Callable[[TurnInput], None], inbox: Inbox
    ) -> None:
        self._inbox = inbox
        self._world = world
        self._observer = observer
        self._deliver = deliver
        self.unanswered: dict[bytes, tuple[requests.Request, Callable[[Any], object]]] = {}
        self._serial = count(1)

    def enqueue(self) -> None:
        world = self._world
        random = world.random
        spec = ENQUEUED[random.choice(("quick", "quick", *ENQUEUED))]
        size = random.randint(
            1, {"quick": 12, "awaits": 4, "rated": 4, "flaky": 3, "single": 2}.get(spec.name, 1)
        )
        calls = [b"call %d" % next(self._serial) for _ in range(size)]
        parents = tuple(self._some_runs(2)) if world.chance(0.2) else ()
        options = requests.Options(delay=random.choice((None, None, None, 0.7)), after=parents)
        self._observer.parents |= dict.fromkeys(calls, parents)

        def acknowledged(first: int) -> None:
            world.record("acknowledged", f"{size} of {spec.name} from {first}, after {parents}")
            for run, call in enumerate(calls, first):
                if self._observer.acknowledged.setdefault(run, call) != call:
                    raise Broken(f"run {run} was acknowledged, then lost, and its id was used again")

        origin = requests.Declared(spec.queue, spec.priority)
        self._request(requests.Enqueue(spec.name, calls, origin, options), acknowledged)

    def cancel(self) -> None:
        runs = self._some_runs(3)
        for run in runs:
            self._observer.runs[run].cancelled = True
        self._change("cancel", runs)

    def retry(self) -> None:
        runs = self._some_runs(20)
        for run in runs:
            self._observer.runs[run].retries += 1
        self._change("retry", runs)

    def pause_a_while(self) -> None:
        scope = self._world.random.choice(({}, {"queue": "default"}, {"job": "interval"}, {"job": "quick"}))
        self._world.record("pause", scope)
        resume = requests.SetPaused(False, **scope)
        self._request(
            requests.SetPaused(True, **scope), lambda _: self._request(resume, delay=_RESEND_SECONDS)
        )

    def reload(self) -> None:
        self._request(requests.Reload())

    def _change(self, action: requests.Action, runs: list[int]) -> None:
        self._world.record(action, runs)
        self._request(requests.ChangeRuns(action, requests.Selector(ids=tuple(runs))))

    def _some_runs(self, most: int) -> list[int]:
        recent = list(self._observer.acknowledged)[-30:]
        return self._world.random.sample(recent, min(most, len(recent)))

    def _request(
        self, request: requests.Request, then: Callable[[Any], object] = lambda _: None, delay: float = 0.0
    ) -> None:
        request_id = int(self._world.now.wall * 1e9).to_bytes(8) + next(self._serial).to_bytes(8)
        self.unanswered[request_id] = request, then
        self._world.after(delay, self._send, request_id)

    def _send(self, request_id: bytes) -> None:
        if request_id in self.unanswered:
            request, _ = self.unanswered[request_id]
            self._world.transmit(lambda: self._deliver(IncomingRequest(self._receive, request_id, request)))
            if type(request) is requests.Enqueue and self._world.chance(0.5):
                self._world.after(self._world.random.choice((0.0, 0.02)), self._leave, request_id)
            self._world.after(_RESEND_SECONDS, self._send, request_id)

    def _leave(self, request_id: bytes) -> None:
        """The request may be on its way too, or have taken effect. Its handle then asks for the ids."""
        if request_id not in self.unanswered:
            return
        request, then = self.unanswered.pop(request_id)
        self._world.record("left in the inbox")
        self._inbox.rows[request_id] = encode_request(request_id, request)
        self._world.transmit(self._deliver, InboxNotified(self._inbox))

        def found(ids: tuple[int, int] | None) -> None:
            if ids is None:
                raise Broken("a request in the inbox was lost")
            then(ids[0])

        self._request(requests.FindRequest(request_id), found)

    def _receive(self, reply: Reply) -> None:
        if reply.request_id not in self.unanswered:
            return
        request, then = self.unanswered[reply.request_id]
        try:
            then(reply.answer_to(request))
        except (TryAgain, InDoubt, StoreFailed, UnknownJob):  # jobs are unknown until workers have booted
            return
        except UnknownRun as error:
            raise Broken(f"an acknowledged run was lost: {error}") from None
        except ReloadFailed:
            pass
        del self.unanswered[reply.request_id]
