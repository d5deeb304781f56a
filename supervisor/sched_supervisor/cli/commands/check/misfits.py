"""Before a deploy, the queued runs and stored schedules of a live supervisor are tried on the new code."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from msgspec import Struct

from sched_jobs import Client, InvalidArguments, Job
from sched_protocol.requests import ListCalls
from sched_protocol.text import plural
from sched_supervisor.cli.output.text import note
from sched_supervisor.cli.output.wording import first_few
from sched_worker.discovery import Program


class Misfit(Struct):
    """These runs and schedules of one job have the same thing wrong with their arguments."""

    cause: str = ""
    runs: list[int] = []
    schedules: list[str] = []

    def __str__(self) -> str:
        kinds: dict[str, list[Any]] = {"run": self.runs, "schedule": self.schedules}
        named = [f"{plural(len(each), kind)} ({first_few(each)})" for kind, each in kinds.items() if each]
        return f"{' and '.join(named)} would be held: {self.cause}"


def find_misfits(client: Client, program: Program) -> dict[str, list[Misfit]]:
    """The misfits of each job, by the name that the new code gives it."""
    found: defaultdict[str, list[Misfit]] = defaultdict(list)
    for info in client.jobs():
        queued = info.runs["queued"]
        stored = [each for each in client.schedules(info.name) if each.name] if info.schedules else []
        if not (queued or stored):
            continue
        if (job := program.find(info.name)) is None:  # Another pool may have it.
            waiting = f"{plural(queued, 'queued run')} and {plural(len(stored), 'stored schedule')}"
            note(f"Note: this code lacks {info.name}, which has {waiting}. A renamed job needs `aliases`.")
            continue
        cause_of = lru_cache(maxsize=16)(partial(_cause_of, job))
        misfits: defaultdict[str, Misfit] = defaultdict(Misfit)
        for run, call in _queued_calls(client, info.name) if queued else ():
            if cause := cause_of(call):
                misfits[cause].runs.append(run)
        for schedule in stored:
            if cause := cause_of(schedule.packed_call):
                misfits[cause].schedules.append(schedule.name)
        found[job.name] += [Misfit(cause, sorted(m.runs), m.schedules) for cause, m in misfits.items()]
    return found


def _queued_calls(client: Client, job: str) -> Iterator[tuple[int, bytes]]:
    page = client.request(ListCalls(job))
    yield from page.calls.items()
    while page.cursor is not None:
        page = client.request(ListCalls(job, page.cursor))
        yield from page.calls.items()


def _cause_of(job: Job[..., Any], call: bytes) -> str | None:
    try:
        job.typed_signature.unpack_call(call)
    except InvalidArguments as error:
        return str(error)
    except Exception:  # A validator may need what only a boot hook sets up. That holds no run.
        return None
    return None
