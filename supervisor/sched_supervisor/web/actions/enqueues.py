"""These actions make new runs, and send messages to workflows."""

from sched_protocol.errors import Refused
from sched_protocol.requests import Enqueue, Options
from sched_protocol.text import plural
from sched_protocol.values import shape_of
from sched_supervisor.web.arguments import read_call, read_json
from sched_supervisor.web.queries import run_id
from sched_supervisor.web.rendering import url

from .orders import Order, Outcome


async def run_now(order: Order) -> Outcome:
    client = order.client
    jobs = order.jobs()
    text = order.form.get("arguments", "").strip()
    runs = []
    refusals = []
    for job in jobs:
        try:
            args, kwargs = read_call(text, (await client.why(job)).job.spec) if text else ([], {})
            runs.append(await client.enqueue(job, *args, **kwargs))
        except Refused as refusal:
            refusals.append(refusal)
    if not runs:
        raise refusals[0]
    if len(jobs) == 1:
        return _queued(runs[0].id)
    rest = f" {plural(len(refusals), 'job')} refused: {refusals[0]}" if refusals else ""
    return Outcome(f"Queued {plural(len(runs), 'run')}.{rest}", "warn" if refusals else "good")


async def run_again(order: Order) -> Outcome:
    """The arguments stay packed, as unpacking them here would turn the job's own classes into plain data."""
    old = await order.client.show(run_id(order.query.get("run", "")))
    options = Options(
        slot=old.scheduled_for.timestamp() if old.scheduled_for else None,
        priority=old.priority,
        queue=old.queue,
        timeout=old.timeout,
        limit_key=old.limit_key,
        meta=old.meta or None,
    )
    call = old.packed_call
    return _queued(await order.client.request(Enqueue(old.job, [call], {shape_of(call): None}, options)))


async def send_message(order: Order) -> Outcome:
    run = run_id(order.query.get("run", ""))
    name = order.form.get("name", "")
    value = read_json(order.form.get("value", "").strip() or "null", "The value is")
    if await order.client.get(run).send(name, value):
        return Outcome(f"Sent {name} to run {run}.")
    return Outcome(f"Run {run} has finished, so it did not get {name}.", "warn")


def _queued(run: int) -> Outcome:
    return Outcome(f"Queued run {run}.", location=url(f"/runs/{run}"))
