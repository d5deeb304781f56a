"""The inbox holds what applications have enqueued in their own transactions, until a turn admits it.

They count on these runs, and are not there to receive a refusal, so no request is ever dropped.
"""

from msgspec.structs import replace

from sched_protocol.errors import Refused, UnknownRun
from sched_protocol.requests import Enqueue
from sched_supervisor.core.core import Core
from sched_supervisor.store import Store

from .turn import TurnResult


def take_inbox(store: Store, core: Core, result: TurnResult) -> None:
    for request_id, request in store.take_inbox():
        try:
            _admit(core, request)
        except Refused as refusal:
            store.refuse_inbox_request(request_id, request, str(refusal))
            result.warnings.append(f"A request for {request.job} stays in the store's inbox: {refusal}")


def _admit(core: Core, request: Enqueue) -> None:
    """A run that follows an unknown one ends as if that had failed: cancelled, and open to a retry."""
    try:
        core.admission.enqueue(request)
    except UnknownRun as refusal:
        options = replace(request.options, after=(), unique=None)
        first = core.admission.enqueue(replace(request, options=options))
        runs = core.store.runs.get(range(first, first + len(request.calls)))
        core.transitions.move(runs, "cancelled", error=str(refusal), reason="parent_did_not_succeed")
