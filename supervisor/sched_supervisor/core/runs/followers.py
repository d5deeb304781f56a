"""Followers are runs that wait for others. They are released, cancelled and revived a chunk at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from sched_protocol.errors import UnknownRun
from sched_protocol.requests import CHUNK, Declared
from sched_protocol.values import pack_call
from sched_supervisor.core.model import UNSTORED, ParentStatus, RunFields, RunRecord
from sched_supervisor.core.scheduling.runner import ScheduleRunner
from sched_supervisor.core.stages import UNFINISHED, Stage
from sched_supervisor.core.state import State

_CASCADE_STEPS = 8
_CASCADE_RUNS = 1000
"""A turn goes on with cascades for so many steps, or until it has reached so many followers."""
_FAILED = ("failed", "dead")
_REVIEWED = ("waiting", "cancelled", "abandoned")
STATUS_OF: dict[Stage, ParentStatus] = {
    **dict.fromkeys(UNFINISHED, ParentStatus.UNFINISHED),
    "succeeded": ParentStatus.SUCCEEDED,
    "skipped": ParentStatus.SKIPPED,
    "cancelled": ParentStatus.CANCELLED,
    "failed": ParentStatus.FAILED,
    "abandoned": ParentStatus.ABANDONED,
    "dead": ParentStatus.DEAD,
}
_ENDINGS: dict[ParentStatus, tuple[Stage, str]] = {
    ParentStatus.DELETED: ("cancelled", "was deleted"),
    ParentStatus.SKIPPED: ("cancelled", "was skipped"),
    ParentStatus.CANCELLED: ("cancelled", "was cancelled"),
    ParentStatus.FAILED: ("cancelled", "failed"),
    ParentStatus.ABANDONED: ("abandoned", "was cancelled"),
    ParentStatus.DEAD: ("abandoned", "failed"),
}
"""For each status that stops a follower: the follower's stage, and what its error says of the parent."""


class Followers:
    """Until it starts, a follower's stage depends only on its parents' latest statuses."""

    def __init__(self, state: State, schedule_runner: ScheduleRunner) -> None:
        self._run_store = state.store.runs
        self._dependencies = state.store.dependencies
        self._catalog = state.catalog
        self._transitions = state.transitions
        self._workflow_logs = state.workflow_logs
        self._clock = state.clock
        self._schedule_runner = schedule_runner

    def statuses(self, parents: Collection[int]) -> dict[int, ParentStatus]:
        stages = self._run_store.stages(parents)
        if missing := set(parents) - stages.keys():
            raise UnknownRun(f"after= names run {min(missing)}, which is not in the history")
        return {parent: STATUS_OF[stage] for parent, stage in stages.items()}

    def announce(self, parents: Iterable[RunRecord]) -> None:
        """Begin the cascades of these runs, which have finished or are queued again."""
        by_stage: defaultdict[Stage, list[int]] = defaultdict(list)
        for run in parents:
            by_stage[run.stage].append(run.id)
        for stage, ids in by_stage.items():
            self._dependencies.announce(ids, STATUS_OF[stage])
        self._dependencies.retire(by_stage["succeeded"])

    def announce_finished(self) -> None:
        """Tell followers, workflows, schedules and `on_failure` jobs of the runs that have just finished."""
        if finished := self._transitions.finished:
            self._transitions.finished = []
            self.announce(finished)
            self._workflow_logs.note_ends(finished)
            self._schedule_runner.follow_up(finished)
            if failed := [run for run in finished if run.stage in _FAILED]:
                self._transitions.add([*filter(None, map(self._handler_run, failed))])

    def cascade(self) -> None:
        """Bring a few chunks of what was announced to the followers."""
        reached = 0
        for _ in range(_CASCADE_STEPS):
            ids = self._dependencies.next_followers(CHUNK)
            self.review(self._run_store.get(ids))
            self.announce_finished()
            reached += len(ids)
            if reached >= _CASCADE_RUNS or not self._dependencies.has_cascades:
                return

    def review(self, runs: Sequence[RunRecord]) -> None:
        """Put each of these followers in the stage that its parents' statuses call for."""
        runs = [run for run in runs if run.stage in _REVIEWED and not run.cancelling]
        worst = self._dependencies.worst_parents([run.id for run in runs])
        stopped: defaultdict[tuple[int, ParentStatus], list[RunRecord]] = defaultdict(list)
        revived = []
        free = []
        for run in runs:
            parent, status = worst[run.id]
            if status in _ENDINGS:
                stopped[parent, status].append(run)
                continue
            if run.stage != "waiting":
                revived.append(run)
            if status is ParentStatus.SUCCEEDED:
                free.append(run)
        for (parent, status), group in stopped.items():
            self._stop(group, parent, status)
        self._transitions.move(revived, "waiting", error=None, reason=None, finished_at=None)
        self.announce(revived)
        self._transitions.release(free)

    def _handler_run(self, failed: RunRecord) -> RunRecord | None:
        if (name := self._catalog.spec(failed.job).on_failure) is None:
            return None
        spec = self._catalog.accept(name, Declared()).spec
        return RunRecord(
            id=UNSTORED,
            job=spec.name,
            queue=spec.queue,
            priority=spec.priority,
            stage="ready",
            due_at=self._clock.wall,
            call=pack_call((failed.id,), {}),
            meta=failed.meta,
        )

    def _stop(self, runs: list[RunRecord], parent: int, status: ParentStatus) -> None:
        stage, ending = _ENDINGS[status]
        error = f"it was to follow run {parent}, which {ending}"
        why = RunFields(error=error, reason="parent_did_not_succeed")
        self._run_store.update([run.id for run in runs if run.stage == stage], **why)
        self._transitions.move([run for run in runs if run.stage not in (stage, "waiting")], stage, **why)
        self._transitions.move([run for run in runs if run.stage == "waiting"], stage, **why)
