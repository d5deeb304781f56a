"""`Supervisor` takes the settings of `sched-supervisor` as keywords, and has the command check them."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, TypedDict

import click

from sched_protocol.durations import Duration
from sched_supervisor.cli.options.settings import read_keywords
from sched_supervisor.cli.supervisor import config_of, main
from sched_supervisor.server.config import Config

PathLike: TypeAlias = str | os.PathLike[str]


class Keywords(TypedDict, total=False):
    """Each is the flag of that name. None leaves it to the variable, the project's file or the default."""

    workers: int | None
    queues: str | Sequence[str] | None
    pool: Mapping[str, int] | None
    threads: int | None
    async_limit: int | None
    max_runs: int | None
    max_memory: int | str | None
    grace: Duration | None
    watch: bool | None
    preload: bool | None
    setup: str | None
    crontab: PathLike | Sequence[PathLike] | None
    state: PathLike | None
    store: PathLike | None
    paused: bool | None
    keep_runs: int | None
    keep_for: Duration | None
    keep_bytes: int | str | None
    socket_group: str | int | None
    listen: str | None
    lease: Duration | None
    web: int | str | None
    notify: str | Sequence[str] | None
    log_format: Literal["text", "json"] | None
    log_level: Literal["debug", "info", "warning", "error"] | None


def config_from(modules: Sequence[PathLike], keywords: Keywords) -> Config:
    """Raises TypeError for an unknown keyword, and ValueError for a bad setting, wherever that stands."""
    try:
        return config_of(read_keywords(main, {"modules": modules or None, **keywords}))
    except click.ClickException as error:
        raise ValueError(error.format_message()) from None
