"""Several commands ask the supervisor these questions."""

import time
from collections.abc import Iterator
from typing import Any

from sched_jobs import Client, UnknownJob
from sched_jobs.client.queries import check_supervisor_knows, read_selector
from sched_protocol.records import RunInfo
from sched_protocol.requests import CHUNK, ListRuns
from sched_supervisor.outlook import Outlooks

from .output.text import note


def run_pages(client: Client, where: dict[str, Any], limit: int | None = None) -> Iterator[list[RunInfo]]:
    """The runs as they are found, since a history can outgrow the memory. A search has empty pages too."""
    given = {name: value for name, value in where.items() if value is not None}
    selector = client._perform(read_selector(given, time.time()))
    client._perform(check_supervisor_knows(selector))
    cursor = None
    while limit != 0:
        page = client.request(ListRuns(selector, cursor, min(limit or CHUNK, CHUNK)))
        yield page.runs
        if (cursor := page.cursor) is None:
            return
        limit = limit and limit - len(page.runs)


def note_if_misspelt(client: Client, job: str | None) -> None:
    if job:
        try:
            client.why(job)
        except UnknownJob as error:
            note(str(error))


def fetch_outlooks(client: Client) -> Outlooks:
    return Outlooks(client.status(), client.queues())


def workflow_names(client: Client) -> set[str]:
    return {job.name for job in client.jobs() if job.spec.is_workflow}
