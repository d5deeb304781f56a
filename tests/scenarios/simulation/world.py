"""The world has virtual time, and a network that misbehaves. Every choice comes from one seeded generator."""

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from random import Random

from sched_supervisor.core.clock import Now
from sched_worker.system.reactor import Timer

MIDNIGHT = 1_800_000_000.0
"""A day ends then in the zone Etc/GMT+8."""
EPOCH = MIDNIGHT - 6
LEASE = 4.0


class World:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.monotonic = 0.0
        self.wall_offset = EPOCH
        self.stormy = True
        self.loss = self.random.choice((0.0, 0.03, 0.15))
        """The share of messages that are lost in a storm. As many again are doubled, and as many are late."""
        self.trace: list[str] = []
        self.happened: Counter[str] = Counter()
        self._timers: list[tuple[float, int, Callable[..., object], tuple]] = []
        self._order = count()

    @property
    def wall(self) -> float:
        return self.monotonic + self.wall_offset

    @property
    def now(self) -> Now:
        return Now(self.wall, self.monotonic)

    def after(self, seconds: float, action: Callable[..., object], *args: object) -> None:
        heappush(self._timers, (self.monotonic + seconds, next(self._order), action, args))

    def run_for(self, seconds: float) -> None:
        end = self.monotonic + seconds
        while self._timers and self._timers[0][0] <= end:
            self.monotonic, _, action, args = heappop(self._timers)
            action(*args)
        self.monotonic = end

    def has_lasted(self, seconds: float, since: float, until: float) -> bool:
        """Whether it may seem so between two monotonic times. A leap of the clock counts as time."""
        return until - since >= seconds - 1e-3 or "clock set ahead" in self.happened

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def record(self, kind: str, detail: object = "") -> None:
        self.happened[kind] += 1
        self.trace.append(f"{self.monotonic:9.4f}  {kind}  {detail}")

    def transmit(self, deliver: Callable[..., object], *message: object) -> None:
        loss = self.loss if self.stormy else 0.0
        if self.chance(loss):
            self.record("message lost")
            return
        self.after(0.001, self._arrive, deliver, message, loss)
        if self.chance(loss):
            self.record("message doubled")
            self.after(self.random.expovariate(1), deliver, *message)

    def _arrive(self, deliver: Callable[..., object], message: tuple, loss: float) -> None:
        if self.chance(loss):
            self.record("message late")
            self.after(self.random.uniform(0, self.random.choice((0.05, 2 * LEASE))), deliver, *message)
        else:
            deliver(*message)


class Clock:
    """A pool sees the world's time through this. Its timers die with it."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._is_stopped = False

    def wall_time(self) -> float:
        return self._world.wall

    def monotonic(self) -> float:
        return self._world.monotonic

    def after(self, seconds: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(callback)
        self._world.after(max(seconds, 0), self._fire, timer)
        return timer

    def stop(self) -> None:
        self._is_stopped = True

    def _fire(self, timer: Timer) -> None:
        if timer.callback and not self._is_stopped:
            timer.callback()
