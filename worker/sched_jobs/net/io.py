"""Socket work is written once, as a generator of waits. A thread or an event loop then does the waiting."""

import select
from collections.abc import Generator
from math import ceil
from time import sleep
from typing import TypeAlias, TypeVar

T = TypeVar("T")

READ = select.POLLIN
WRITE = select.POLLOUT
PAUSE = 0

Wait: TypeAlias = tuple[int, int, float]
"""What to wait for, on which descriptor, and for how many seconds at most."""
Waits: TypeAlias = Generator[Wait, None, T]
"""It is resumed when the wait is over, and finds out for itself why."""


def pause(seconds: float) -> Wait:
    return PAUSE, -1, seconds


def in_thread(waits: Waits[T]) -> T:
    try:
        while True:
            event, descriptor, seconds = next(waits)
            if event == PAUSE:
                sleep(seconds)
            else:
                poll = select.poll()
                poll.register(descriptor, event)
                poll.poll(ceil(seconds * 1000))
    except StopIteration as end:
        value: T = end.value
        return value
    finally:
        waits.close()


async def on_loop(waits: Waits[T]) -> T:
    try:
        while True:
            await _wait(*next(waits))
    except StopIteration as end:
        value: T = end.value
        return value
    finally:
        waits.close()


async def _wait(event: int, descriptor: int, seconds: float) -> None:
    import asyncio

    if event == PAUSE:
        await asyncio.sleep(seconds)
        return
    loop = asyncio.get_running_loop()
    over = asyncio.Event()
    watch, unwatch = (
        (loop.add_reader, loop.remove_reader) if event == READ else (loop.add_writer, loop.remove_writer)
    )
    watch(descriptor, over.set)
    timer = loop.call_later(seconds, over.set)
    try:
        await over.wait()
    finally:
        timer.cancel()
        unwatch(descriptor)
