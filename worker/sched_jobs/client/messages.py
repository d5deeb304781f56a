"""A message goes to a workflow as an enqueue would: through an outage, and with a transaction."""

from typing import Any

from sched_jobs import checks
from sched_jobs.durable import current_workflow
from sched_jobs.transport import Transport
from sched_protocol.requests import Send
from sched_protocol.values import pack

from .delivery import Delivery
from .receipt import Pending
from .submission import Submission


class Message:
    """It goes to a `run`, or else to the newest run of a job with a unique `key`."""

    def __init__(
        self, name: str, value: Any, run: int | Pending | None = None, key: tuple[str, str] | None = None
    ) -> None:
        self.request = Send(checks.name(name, "the message's name"), pack(value, "the message"), key=key)
        self._runs = () if run is None else (run,)

    def send(self, transport: Transport, delivery: Delivery) -> bool | None:
        return delivery.submit(Submission(transport, self.request, self._runs)).answer

    async def asend(self, transport: Transport, delivery: Delivery) -> bool | None:
        if current_workflow.get():
            raise TypeError("a workflow cannot await: use send()")
        return (await delivery.asubmit(Submission(transport, self.request, self._runs))).answer
