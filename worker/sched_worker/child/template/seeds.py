"""Each worker seeds its random generators anew, or all would draw the same numbers."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from sched_worker.system.patching import when_imported, wrap, wrapping

from .objects import instances_of


class Seeds:
    """A generator that a module has made with a seed of its choice keeps that."""

    def __init__(self) -> None:
        self._of_python: WeakSet[random.Random] = WeakSet()
        self._of_numpy: list[Any] = []
        self._entropies: set[int] = set()
        """NumPy has drawn these for the generators that were given no seed."""
        self._is_watching = True

    @contextmanager
    def watching(self) -> Iterator[None]:
        when_imported("numpy.random", lambda module: wrap(module.bit_generator, "randbits", self._draw))
        with wrapping(random.Random, "seed", self._seed):
            yield
        self._is_watching = False
        for bits in instances_of("numpy.random", "BitGenerator"):
            if (
                type(entropy := getattr(bits._seed_seq, "entropy", None)) is int
                and entropy in self._entropies
            ):
                self._of_numpy.append(bits)

    def renew(self) -> None:
        """Python has seeded the functions of `random` already."""
        for generator in [*self._of_python]:
            generator.seed()
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed()
        for bits in self._of_numpy:
            bits.__init__()  # Setting its state would leave the seed from which it spawns others.

    def _seed(self, original: Callable[..., None], generator: Any, a: Any = None, version: int = 2) -> None:
        original(generator, a, version)
        if type(generator) is random.Random:
            (self._of_python.add if a is None else self._of_python.discard)(generator)

    def _draw(self, original: Callable[[int], int], bits: int) -> int:
        entropy = original(bits)
        if self._is_watching:
            self._entropies.add(entropy)
        return entropy
