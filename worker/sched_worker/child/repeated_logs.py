"""What a workflow logs again in a replay reaches no handler, in whichever process it runs."""

from collections.abc import Callable
from functools import cache
from typing import Any

from sched_jobs.durable import is_repeating
from sched_worker.system.patching import wrap


@cache
def mute_repeated_logs() -> None:
    import logging

    wrap(logging.Logger, "handle", _handle, logging.__file__)


def _handle(original: Callable[..., None], logger: Any, record: Any) -> None:
    if not is_repeating():
        original(logger, record)
