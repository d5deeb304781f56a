"""A result's id is its run's `ref`, unless the task is enqueued inside a transaction.

Then it is a digest of the job's name and a random part, which the run carries as its unique key. Unlike a
`ref`, this is known in time to travel with the run, so the worker sees the id that the site has stored.
"""

import re
from functools import lru_cache
from hashlib import sha256
from secrets import token_hex
from typing import Any

from sched_jobs.client.client import Client
from sched_jobs.client.run import Run
from sched_protocol.errors import UnknownRun


def new(job: str) -> str:
    return f"{_digest(job)}-{token_hex(12)}"


def is_early(text: str) -> bool:
    """Whether `new` could have made this."""
    return bool(re.fullmatch(r"[0-9a-f]{12}-[0-9a-f]{24}", text))


def find(result_id: str) -> Run[Any]:
    """Raises UnknownRun."""
    client = Client()
    if is_early(result_id):
        if run := client.find(_job_with(result_id.partition("-")[0]), result_id):
            return run
        raise UnknownRun.named(result_id)
    return client.get(result_id)


def _digest(job: str) -> str:
    return sha256(job.encode()).hexdigest()[:12]


@lru_cache(maxsize=1024)
def _job_with(digest: str) -> str:
    for job in Client().jobs():
        if _digest(job.name) == digest:
            return job.name
    raise UnknownRun("The run is not in the history.")
