"""`Supervisor` has a real supervisor serve for as long as a block, and points the host's clients at it."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from typing import Self, Unpack

from msgspec.structs import replace

from sched_jobs import transport
from sched_jobs.net.retry import RetryingTransport
from sched_protocol.environment import variables
from sched_supervisor.server.hosted.messages import HOST_SCRIPT
from sched_supervisor.server.startup import CannotStart
from sched_worker.messages import MARK

from .keeper import Keeper
from .keywords import Keywords, PathLike, config_from


class Supervisor:
    """A supervisor serves, in a child process, for as long as this `with` or `async with` block.

    Of all the processes that are in such a block for one state folder, one runs the supervisor, and
    another takes over when it goes. Entering waits until it is ready, or raises CannotStart. Leaving
    waits for running jobs, up to `grace`, and an interruption of that wait ends them.

    The block starts nothing under a test's engine, or in a worker.
    """

    def __init__(self, *modules: PathLike, **settings: Unpack[Keywords]) -> None:
        """It takes what `sched-supervisor` takes. A keyword beats a variable, which beats `[tool.sched]`."""
        config = config_from([_importable(module) for module in modules], settings)
        self._config = replace(config, state=os.path.abspath(config.state))
        self._folder = os.getcwd()
        self._blocks: list[tuple[Keeper | None, ExitStack]] = []

    def __enter__(self) -> Self:
        try:
            if keeper := self._open():
                keeper.ready.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._closing() as keeper:
            if keeper:
                keeper.ended.result()

    async def __aenter__(self) -> Self:
        from asyncio import wrap_future

        try:
            if keeper := self._open():
                await wrap_future(keeper.ready)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        from asyncio import wrap_future

        with self._closing() as keeper:
            if keeper:
                await wrap_future(keeper.ended)

    def _open(self) -> Keeper | None:
        resources = ExitStack()
        self._blocks.append((None, resources))
        if _is_loading_jobs() or not isinstance(transport.default(), RetryingTransport):
            return None
        resources.enter_context(variables({"SCHED_STATE": self._config.state, "SCHED_ADDRESS": None}))
        keeper = Keeper(self._config, os.environ | {HOST_SCRIPT: _script() or ""}, self._folder)
        self._blocks[-1] = keeper, resources
        return keeper

    @contextmanager
    def _closing(self) -> Iterator[Keeper | None]:
        """Begin the stop, and yield the keeper to wait for. Whatever ends that wait, no process is left."""
        keeper, resources = self._blocks.pop()
        with resources:
            if keeper is None or keeper.is_inherited:
                yield None
            else:
                resources.callback(keeper.close)
                keeper.stop()
                yield keeper


def _script() -> str | None:
    path: str | None = getattr(sys.modules["__main__"], "__file__", None)
    return path and os.path.abspath(path)


def _importable(module: PathLike) -> PathLike:
    """A script's `__name__` would mean another module in a worker."""
    if module not in ("__main__", "__mp_main__"):
        return module
    if spec := sys.modules["__main__"].__spec__:
        return spec.name
    if not ((script := _script()) and script.endswith(".py")):
        raise ValueError("Workers cannot import __main__, as it is not a .py file. Put the jobs in a module.")
    return script


def _is_loading_jobs() -> bool:
    """Whether this is a worker, or a command such as `sched check` that imports the jobs as a worker does.

    Raises CannotStart if that has set off the host's own program, which would run again in each worker.
    """
    frames = [frame for frame, _ in walk_stack(sys._getframe())]
    if not any(frame.f_globals.get("__name__") == "sched_worker.discovery" for frame in frames):
        return MARK in os.environ
    script = os.environ.get(HOST_SCRIPT)
    if script and any(os.path.realpath(f.f_code.co_filename) == os.path.realpath(script) for f in frames):
        raise CannotStart(
            f"Workers import {script} for its jobs, which runs its Supervisor block again. "
            'Put the block under `if __name__ == "__main__":`.'
        )
    return True
