"""The model clients send each request again until it is answered, or leave an enqueue in the inbox."""

from collections.abc import Callable
from itertools import accumulate, count
from typing import Any

from msgspec.structs import replace

from sched_protocol import requests
from sched_protocol.errors import InDoubt, ReloadFailed, StoreFailed, TryAgain, UnknownJob, UnknownRun
from sched_protocol.schedules import Every
from sched_protocol.values import pack_call, unpack
from sched_protocol.wire import Reply, encode_request
from sched_supervisor.engine import IncomingRequest
from sched_supervisor.engine.turn import InboxNotified, TurnInput

from .broken import Broken, require
from .inbox import Inbox
from .jobs import CROWDED, DEBOUNCED, ENQUEUED, INTERVAL, LONGEST_QUIET, QUIET, TENANT, TENANT_OPTIONS
from .observer import DebouncedCall, Observer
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
        self._schedule_pauses: list[requests.SetSchedulePaused] = []
        """It has the request while the schedule is stored, and no pause of it is under way."""

    @property
    def are_done(self) -> bool:
        return not (self.unanswered or self._observer.is_tenant_paused)

    def enqueue(
        self,
        job: str | None = None,
        size: int | None = None,
        key: str | None = None,
        parents: tuple[int, ...] = (),
        then: Callable[[int], None] = lambda _: None,
    ) -> None:
        world = self._world
        random = world.random
        spec = ENQUEUED[job or random.choice(("quick", "quick", *ENQUEUED))]
        if spec.name == DEBOUNCED:
            self.burst()
            return
        size = size or random.randint(
            1, {"quick": 12, "awaits": 4, "rated": 4, "flaky": 3, "single": 2, "quote": 3}.get(spec.name, 1)
        )
        calls = [b"call %d" % next(self._serial) for _ in range(size)]
        parents = parents or (tuple(self._some_runs(2)) if world.chance(0.2) else ())
        key = random.choice((None, "a", "a")) if spec.limits else key
        expiry = self._draw_expiry(calls) if world.chance(0.25) else {}
        options = requests.Options(
            delay=random.choice((None, None, None, 0.7)), after=parents, limit_key=key, **expiry
        )
        self._observer.limit_keys |= dict.fromkeys(calls, key)
        self._observer.parents |= dict.fromkeys(calls, parents)

        def acknowledged(first: int) -> None:
            world.record("acknowledged", f"{size} of {spec.name} from {first}, after {parents}")
            for run, call in enumerate(calls, first):
                self._acknowledge(run, call)
            then(first)

        origin = requests.Declared(spec.queue, spec.priority)
        self.request(requests.Enqueue(spec.name, calls, origin, options), acknowledged)

    def burst(self) -> None:
        random = self._world.random
        key = random.choice("ab")
        for pause in accumulate(random.uniform(0, 1.3 * QUIET) for _ in range(random.randint(1, 6))):
            self._world.after(pause, self._debounce, key)

    def crowd_the_shared_limits(self) -> None:
        for spec in ENQUEUED.values():
            if spec.limits:
                self.enqueue(spec.name)

    def flood(self) -> None:
        """One tenant queues seconds of work, and others come while that lasts."""
        self._world.record("flood")
        self.enqueue(CROWDED, 40, "noisy")
        for number in range(2):
            self._world.after(self._world.random.uniform(0, 1), self.enqueue, CROWDED, 1, f"quiet {number}")

    def follow_and_retry(self) -> None:
        """A run that may well fail gets a follower, and is retried once it has had the time to fail."""

        def follow(parent: int) -> None:
            self.enqueue("quick", 1, parents=(parent,))
            self._world.after(self._world.random.uniform(1, 3), self.retry, [parent])

        self.enqueue("hangs", then=follow)

    def add_schedule(self) -> None:
        call = pack_call((), {})
        self.request(
            requests.PutSchedule(TENANT, TENANT, Every(INTERVAL), call, requests.Declared(), TENANT_OPTIONS),
            lambda _: self._schedule_pauses.append(requests.SetSchedulePaused(True, TENANT, TENANT)),
        )

    def pause_schedule_a_while(self) -> None:
        """One pause ends before the next begins, so that it is known when the schedule is paused."""
        if not self._schedule_pauses:
            return
        pause = self._schedule_pauses.pop()

        def paused(_: None) -> None:
            self._world.record("schedule paused")
            self._observer.is_tenant_paused = True
            self._world.after(self._world.random.uniform(0, 2.5 * INTERVAL), resume)

        def resume() -> None:
            self._observer.is_tenant_paused = False
            self.request(replace(pause, paused=False), lambda _: self._schedule_pauses.append(pause))

        self.request(pause, paused)

    def cancel(self) -> None:
        runs = self._some_runs(3)
        for run in runs:
            self._observer.runs[run].cancelled = True
        self._change("cancel", runs)

    def retry(self, runs: list[int] | None = None) -> None:
        runs = runs or self._some_runs(20)
        for run in runs:
            self._observer.runs[run].retries += 1
        self._change("retry", runs)

    def pause_a_while(self) -> None:
        scope = self._world.random.choice(({}, {"queue": "default"}, {"job": "interval"}, {"job": "quick"}))
        self._world.record("pause", scope)
        resume = requests.SetPaused(False, **scope)
        self.request(requests.SetPaused(True, **scope), lambda _: self.request(resume, delay=_RESEND_SECONDS))

    def reload(self) -> None:
        self.request(requests.Reload())

    def request(
        self,
        request: requests.Request,
        then: Callable[[Any], object] = lambda _: None,
        delay: float = 0.0,
        if_unknown: Callable[[], None] | None = None,
    ) -> bytes:
        """Without `if_unknown`, the runs that it names or makes must stay in the store."""
        request_id = self._new_id()
        self.unanswered[request_id] = request, then
        if if_unknown:
            self._inbox.if_unknown[request_id] = if_unknown
        self._world.after(delay, self._send, request_id)
        return request_id

    def send_in_order(self, name: str, sends: list[requests.Send], if_unknown: Callable[[], None]) -> None:
        """Each goes once the one before is acknowledged or in the inbox, and then it may follow it there."""
        if not sends:
            return

        def sent(is_unfinished: bool | None) -> None:
            self._world.record("message in the inbox" if is_unfinished is None else "message sent", sends[0])
            if is_unfinished:
                self._observer.stories.sent_at[name, unpack(sends[0].value)] = self._world.monotonic
            if request_id in self._inbox.rows:
                for send in sends[1:]:
                    self._inbox.if_unknown[later := self._new_id()] = if_unknown
                    self._world.record("message in the inbox", send)
                    self._put_in_inbox(later, send)
            else:
                self.send_in_order(name, sends[1:], if_unknown)

        delay = self._world.random.choice((0.0, 0.05, 0.6, 3.0))
        request_id = self.request(sends[0], sent, delay, if_unknown)

    def _debounce(self, key: str) -> None:
        world = self._world
        call = b"call %d" % next(self._serial)
        self._observer.parents[call] = ()
        made = self._observer.debounced[call] = DebouncedCall(key, world.monotonic)

        def acknowledged(run: int) -> None:
            world.record("joined" if run in self._observer.acknowledged else "debounced", f"{call} as {run}")
            made.run, made.answered_at = run, world.monotonic
            self._acknowledge(run, call)

        options = requests.Options(unique=key, debounce=requests.Debounce(QUIET, LONGEST_QUIET, made.made_at))
        self.request(requests.Enqueue(DEBOUNCED, [call], requests.Declared(), options), acknowledged)

    def _draw_expiry(self, calls: list[bytes]) -> dict[str, float]:
        world = self._world
        now = world.now
        seconds = world.random.choice((0.01, 0.4, 2.0))
        if world.chance(0.5):
            self._observer.expiries |= dict.fromkeys(calls, lambda: world.wall >= now.wall + seconds)
            return {"expires_at": now.wall + seconds}
        self._observer.expiries |= dict.fromkeys(
            calls, lambda: world.has_lasted(seconds, now.monotonic, world.monotonic)
        )
        return {"expires_in": seconds}

    def _acknowledge(self, run: int, call: bytes) -> None:
        subject = self._observer.subject
        if subject(self._observer.acknowledged.setdefault(run, call)) != subject(call):
            raise Broken(f"run {run} was acknowledged, then lost, and its id was used again")

    def _change(self, action: requests.Action, runs: list[int]) -> None:
        self._world.record(action, runs)
        self.request(requests.ChangeRuns(action, requests.Selector(ids=tuple(runs))))

    def _some_runs(self, most: int) -> list[int]:
        recent = list(self._observer.acknowledged)[-30:]
        return self._world.random.sample(recent, min(most, len(recent)))

    def _new_id(self) -> bytes:
        return int(self._world.now.wall * 1e9).to_bytes(8) + next(self._serial).to_bytes(8)

    def _send(self, request_id: bytes) -> None:
        if request_id in self.unanswered:
            request, _ = self.unanswered[request_id]
            self._world.transmit(lambda: self._deliver(IncomingRequest(self._receive, request_id, request)))
            if type(request) in (requests.Enqueue, requests.Send) and self._world.chance(0.5):
                self._world.after(self._world.random.choice((0.0, 0.02)), self._leave, request_id)
            self._world.after(_RESEND_SECONDS, self._send, request_id)

    def _leave(self, request_id: bytes) -> None:
        """The request may be on its way too, or have taken effect. Its handle then asks for the ids."""
        if request_id not in self.unanswered:
            return
        request, then = self.unanswered.pop(request_id)
        self._world.record("left in the inbox")
        self._put_in_inbox(request_id, request)
        if type(request) is requests.Send:
            then(None)
            return

        def found(ids: tuple[int, int] | None) -> None:
            if ids:
                then(ids[0])
            else:
                require(request_id in self._inbox.if_unknown, "a request in the inbox was lost")
                self._inbox.if_unknown[request_id]()

        self.request(requests.FindRequest(request_id), found)

    def _put_in_inbox(self, request_id: bytes, request: requests.Request) -> None:
        self._inbox.rows[request_id] = encode_request(request_id, request)
        self._world.transmit(self._deliver, InboxNotified(self._inbox))

    def _receive(self, reply: Reply) -> None:
        if reply.request_id not in self.unanswered:
            return
        request, then = self.unanswered[reply.request_id]
        try:
            then(reply.answer_to(request))
        except (TryAgain, InDoubt, StoreFailed, UnknownJob):  # jobs are unknown until workers have booted
            return
        except UnknownRun as error:
            require(reply.request_id in self._inbox.if_unknown, f"an acknowledged run was lost: {error}")
            self._inbox.if_unknown[reply.request_id]()
        except ReloadFailed:
            pass
        del self.unanswered[reply.request_id]
