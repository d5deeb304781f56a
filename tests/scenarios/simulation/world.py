"""Virtual time, and a network that misbehaves. Every choice comes from one seeded generator."""

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from random import Random

from sched_supervisor.core.clock import Now

EPOCH = 1_800_000_000.0
LEASE = 4.0


class World:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.monotonic = 0.0
        self.wall_offset = EPOCH
        self.stormy = True
        self.loss = self.random.choice((0.0, 0.03, 0.15))
        """The share of messages that are lost in a storm. As many again are doubled, and as many are late."""
        self.story: list[str] = []
        self.happened: Counter[str] = Counter()
        self._registrations: list[tuple[float, int, Callable[..., object], tuple]] = []
        self._order = count()

    @property
    def wall(self) -> float:
        return self.monotonic + self.wall_offset

    @property
    def now(self) -> Now:
        return Now(self.wall, self.monotonic)

    def after(self, seconds: float, action: Callable[..., object], *args: object) -> None:
        heappush(self._registrations, (self.monotonic + seconds, next(self._order), action, args))

    def run_for(self, seconds: float) -> None:
        end = self.monotonic + seconds
        while self._registrations and self._registrations[0][0] <= end:
            self.monotonic, _, action, args = heappop(self._registrations)
            action(*args)
        self.monotonic = end

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def record(self, kind: str, detail: object = "") -> None:
        self.happened[kind] += 1
        self.story.append(f"{self.monotonic:9.4f}  {kind}  {detail}")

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
