"""Debounced calls with one key join its queued run, and put that off until they have gone quiet."""

from collections.abc import Mapping

from msgspec.structs import replace

from sched_protocol.requests import CHUNK, Debounce
from sched_supervisor.core.model import ParentStatus, RunRecord, UniqueKey
from sched_supervisor.core.scheduling.clock_steps import ClockSteps
from sched_supervisor.core.stages import QUEUED, UNFINISHED
from sched_supervisor.core.state import State

_SETTLE_SECONDS = 1.0
"""A call that was overdue in an inbox waits this long for those behind it, which later turns will take."""


class Debouncer:
    def __init__(self, state: State, clock_steps: ClockSteps) -> None:
        self._store = state.store
        self._transitions = state.transitions
        self._clock = state.clock
        self._clock_steps = clock_steps

    def admit(
        self, run: RunRecord, key: str, debounce: Debounce, parents: Mapping[int, ParentStatus], age: float
    ) -> bool:
        """Store the run of a call that was made `age` seconds ago. Returns False if it has joined another.

        Either way it gets its id.
        """
        held = self._store.unique_keys.holder(run.job, key)
        if held is None:
            self._add(run, key, debounce, [], age)
            return True
        [holder] = self._store.runs.get([held.run])
        awaited = self._store.dependencies.awaited(holder.id, len(parents) + CHUNK)
        if self._can_stand_in(holder, run) and _follows_just(parents, awaited):
            run.id = holder.id
            # Clocks may differ or be set back, so only a call's time in an inbox can explain a later one.
            is_overtaken = held.called_at is not None and 0 < held.called_at - debounce.called_at <= age
            if not is_overtaken:
                self._join(run, holder, held._replace(name=key), debounce, age)
            return False
        # The holder may have been cancelled while it waited for an earlier run with the key.
        earlier = {holder.id, *(parent for parent, any_end in awaited.items() if any_end)}
        stages = self._store.runs.stages(earlier - parents.keys())
        self._add(run, key, debounce, [other for other, stage in stages.items() if stage in UNFINISHED], age)
        return True

    def _can_stand_in(self, holder: RunRecord, run: RunRecord) -> bool:
        """If two tenants happen on one key, the call of one must not wipe out that of the other."""
        is_open = holder.stage in QUEUED and not holder.is_expired(self._clock.wall)
        has_begun = holder.is_workflow and holder.attempts  # Its steps go with its arguments.
        return is_open and not has_begun and holder.limit_key == run.limit_key

    def _add(self, run: RunRecord, key: str, debounce: Debounce, earlier: list[int], age: float) -> None:
        """It starts after the key's earlier runs, so that old arguments never have the last word."""
        run.due_at, latest = self._times(debounce, age)
        run.stage = "waiting" if earlier or run.stage == "waiting" else "delayed"
        self._transitions.add([run])
        if earlier:
            self._store.dependencies.add(
                [run.id], dict.fromkeys(earlier, ParentStatus.UNFINISHED), any_end=True
            )
        self._store.unique_keys.hold(
            run.job, UniqueKey(run.id, 0.0, key, latest - run.due_at, debounce.called_at)
        )

    def _join(
        self, run: RunRecord, holder: RunRecord, held: UniqueKey, debounce: Debounce, age: float
    ) -> None:
        due_at, latest = self._times(debounce, age)
        # A failure since the last call has ended that burst, and the new arguments get all their retries.
        if holder.attempts and self._store.history.count_endings([holder.id]):
            self._store.history.reset_endings([holder.id])
        elif held.slack is not None:
            latest = min(latest, holder.due_at + held.slack)
        run = replace(run, due_at=min(due_at, latest), attempts=holder.attempts, alone=holder.alone)
        run.workflow = holder.workflow
        if holder.stage == "waiting":
            run.stage = "waiting"
        else:
            run.stage = "delayed" if run.due_at > self._clock.wall else "ready"
        self._transitions.replace(holder, run)
        self._clock_steps.exempt_runs([run.id])
        self._store.unique_keys.hold(
            run.job, held._replace(slack=latest - run.due_at, called_at=debounce.called_at)
        )

    def _times(self, debounce: Debounce, age: float) -> tuple[float, float]:
        """When a run of this call alone is due, and until when later calls could put it off."""
        now = self._clock.wall
        due_at = now + max(debounce.quiet - age, min(debounce.quiet, _SETTLE_SECONDS))
        return due_at, max(now + debounce.longest - age, due_at)


def _follows_just(parents: Mapping[int, ParentStatus], awaited: Mapping[int, bool]) -> bool:
    """Whether a run waits for a call's parents and for no others, whose failure would take the call along."""
    needed = {parent for parent, status in parents.items() if status is not ParentStatus.SUCCEEDED}
    followed = {parent for parent, any_end in awaited.items() if not any_end}
    return needed <= followed <= parents.keys()
