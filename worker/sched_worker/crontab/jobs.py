"""Each line of a crontab is a job without parameters, so that no request can supply a command."""

from collections import Counter

from sched_jobs.define.job import Job
from sched_jobs.define.registry import registry
from sched_protocol.jobs import JobSpec
from sched_protocol.text import clip
from sched_worker.config import CRONTAB_QUEUE, BootError, Code

from .copies import crontab_contents
from .environment import Environment
from .names import names_of
from .reader import Line, parse_crontab
from .shell import run_command

_STOP_GRACE = 10.0
"""This is ample for ending a command. Past it the worker would be killed, with the other lines' runs."""


def define_crontab_jobs(code: Code, notices: list[str]) -> None:
    """Call this before the user's code changes the environment, as Django does with TZ."""
    try:
        crontabs = [parse_crontab(path, content) for path, content in crontab_contents(code).items()]
    except ValueError as error:
        raise BootError(str(error)) from None
    notices += [notice for crontab in crontabs for notice in crontab.notices]
    lines = [line for crontab in crontabs for line in crontab.lines]
    environment = Environment()
    if (folder := environment.folder({})) != environment.home and any(
        "HOME" not in line.environment for line in lines
    ):
        notices.append(f"cannot enter the home folder {environment.home}, so crontab lines start in {folder}")
    # Lines that differ only in their settings are numbered by those, and so not by their places.
    seen = Counter[str]()
    for line in sorted(lines, key=lambda line: sorted(line.environment.items())):
        name, former = names_of(line)
        seen[name] += 1
        number = "" if seen[name] == 1 else f"-{seen[name]}"
        _define(line, name + number, () if former == name else (former + number,), environment)


def _define(line: Line, name: str, aliases: tuple[str, ...], environment: Environment) -> None:
    async def run_line() -> None:
        settings = line.environment
        await run_command(
            line.command, line.stdin, environment.variables(settings), environment.folder(settings)
        )

    spec = JobSpec(
        name,
        line.schedule,
        aliases=aliases,
        missed="skip",
        overlap="allow",
        on_crash="fail",
        stop_grace=_STOP_GRACE,
        queue=CRONTAB_QUEUE,
        sharing="async",
        parameters=(),
        summary=clip(line.command, 1000),
    )
    registry.add_job(Job(run_line, spec))
