"""A template makes its process fit to be forked, and each worker makes its own what it has inherited."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from .buffers import flush_buffers, stop_queue_listeners
from .descriptors import open_descriptors
from .idle_connections import close_idle_connections
from .leftovers import Leftovers
from .loops import Loops
from .native_threads import end_openmp_threads
from .objects import instances_of
from .seeds import Seeds


class Inheritance:
    def __init__(self) -> None:
        self._output = next(each.target for each in open_descriptors() if each.number == 1)
        self._leftovers = Leftovers()
        self._seeds = Seeds()

    @contextmanager
    def of_imports(self) -> Iterator[None]:
        """Import the user's code in the block. Raises BootError."""
        with self._leftovers.watching(), self._seeds.watching():
            yield
        self._listeners = stop_queue_listeners()
        self._leftovers.wait_for_threads()
        flush_buffers()
        close_idle_connections()
        end_openmp_threads()
        for folder in instances_of("tempfile", "TemporaryDirectory"):
            folder._finalizer.atexit = False  # The first worker to exit would take it from the others.
        gc.collect()  # Garbage may hold a connection.
        self._loops = Loops()
        self._leftovers.refuse(self._loops.are_renewing)
        self._outputs = [each for each in open_descriptors() if each.target == self._output]
        self._files = [each for each in self._leftovers.descriptors() if each.is_file_for_reading]

    def take_over(self, output: int) -> None:
        for descriptor in self._outputs:
            descriptor.replace_with(output)
        os.close(output)
        for file in self._files:
            file.reopen()
        self._loops.renew()
        self._seeds.renew()
        for listener in self._listeners:
            listener.start()
