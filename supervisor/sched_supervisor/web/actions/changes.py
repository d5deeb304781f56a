"""Runs are cancelled, retried and deleted. A question counts them first, and its plan names just those."""

import base64
import zlib
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec

from sched_jobs import AsyncClient
from sched_jobs.client.queries import Plan
from sched_protocol.errors import InvalidRequest
from sched_protocol.limits import MIB
from sched_protocol.records import RunState
from sched_protocol.requests import CHUNK, Action, ChangeRuns, ListRuns, Selector
from sched_protocol.text import plural
from sched_supervisor.formatting import CHANGE_RULES, PAST_TENSE
from sched_supervisor.web.queries import filters_of, run_id, selector_of
from sched_supervisor.web.rendering import url

from .orders import Order, Outcome

_PACKED_CHARACTERS = MIB - 4096
"""A plan comes back in a request's body, beside a few other fields."""
_UNPACKED_BYTES = 64 * MIB


class Question(NamedTuple):
    text: str
    plan: str
    """The page keeps it, so a restart of the dashboard does not lose it."""


async def ask(action: Action, order: Order) -> Question | Outcome:
    named = _named_runs(order)
    plan = await order.client.plan(action, *named, **({} if named else filters_of(order.query)))
    if not plan.runs:
        return _nothing_to(action, bool(named))
    count = len(plan.runs)
    selector = plan.request.selector
    which = plural(count, f"{selector.state} run" if selector.state else "run")
    if count == 1 == len(named):
        which = f"run {named[0]}"
    text = f"This will {action} {which}{f' of {selector.job}' if selector.job else ''}"
    text += ", output included, for good." if action == "delete" else "."
    if action == "delete" and (queued := await _count(order.client, plan, "queued")):
        who = "It" if count == 1 else "They" if queued == count else f"{queued:,} of them"
        text += (
            f" {who} {'is' if queued == 1 else 'are'} still queued:"
            " that pending work will never be done, and the runs that follow it are cancelled."
        )
    return Question(text + _left_out(action, len(named) - count), _pack(plan))


async def change(action: Action, order: Order) -> Outcome:
    plan = await _plan_of(action, order)
    count = await order.client.apply(plan)
    if not count:
        return _nothing_to(action, bool(plan.runs))
    stopping = 0
    if action == "cancel":  # A job has its `stop_grace`, and a workflow its clean-up.
        unfinished = await _count(order.client, plan, "running") + await _count(order.client, plan, "queued")
        stopping = min(unfinished, count)
    parts = (PAST_TENSE[action], count - stopping), ("Stopping", stopping)
    text = " ".join(f"{verb} {plural(number, 'run')}." for verb, number in parts if number)
    left = len(plan.runs) - count
    location = url("/runs") if action == "delete" and "run" in order.query else None
    return Outcome(text + _left_out(action, left), "warn" if left else "good", location)


def _named_runs(order: Order) -> list[int]:
    """There are none if the button has filters, whatever is ticked beside it."""
    if "run" not in order.query and selector_of(order.query) != Selector():
        return []
    if not (runs := order.named("run")):
        raise InvalidRequest("Select some runs, or name a state.")
    return [*dict.fromkeys(map(run_id, runs))]


async def _plan_of(action: Action, order: Order) -> Plan:
    if packed := order.form.get("plan"):
        return _unpack(action, packed)
    if named := _named_runs(order):
        return Plan(ChangeRuns(action, Selector(), skips_missing=True), named)
    if not order.query.get("state"):
        raise InvalidRequest("Select some runs, or name a state.")
    return await order.client.plan(action, **filters_of(order.query))


async def _count(client: AsyncClient, plan: Plan, state: RunState) -> int:
    """How many of the plan's runs are in this state, which none is likely to be if they had finished."""
    if plan.request.selector.state not in (None, "queued", "running"):
        return 0
    count = 0
    for start in range(0, len(plan.runs), CHUNK):
        selector = Selector(ids=tuple(plan.runs[start : start + CHUNK]), state=state)
        count += len((await client.request(ListRuns(selector))).runs)
    return count


def _nothing_to(action: Action, had_runs: bool) -> Outcome:
    cause = f"{CHANGE_RULES[action]}, and a run may be gone" if had_runs else "no run that matches allows it"
    return Outcome(f"Nothing to {action}: {cause}.", "warn")


def _left_out(action: Action, count: int) -> str:
    if count <= 0:
        return ""
    return f" That leaves out {plural(count, 'run')}: {CHANGE_RULES[action]}, and a run may be gone."


def _pack(plan: Plan) -> str:
    """The gaps between ids compress well, so a million runs fit."""
    gaps = [later - earlier for earlier, later in pairwise([0, *plan.runs])]
    packed = base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode((plan.request, gaps)))).decode()
    if len(packed) > _PACKED_CHARACTERS:
        raise InvalidRequest(f"{len(gaps):,} runs are too many to confirm at once: narrow the filter.")
    return packed


def _unpack(action: Action, packed: str) -> Plan:
    try:
        data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(packed), _UNPACKED_BYTES)
        request, gaps = msgspec.msgpack.decode(data, type=tuple[ChangeRuns, list[int]])
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise InvalidRequest("The plan cannot be read. Press the button again.") from None
    if request.action != action:
        raise InvalidRequest(f"The plan is to {request.action} runs, not to {action} them.")
    return Plan(request, [*accumulate(gaps)])
