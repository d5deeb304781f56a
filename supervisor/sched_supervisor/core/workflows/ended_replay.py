"""This is what the core knows of one replay while it applies that one's commands."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from sched_protocol.errors import InvalidRequest
from sched_protocol.pool.messages import Outcome
from sched_protocol.workflows import AnyEntry, Commands
from sched_supervisor.core.model import ParentStatus, RunRecord, WorkflowRecord
from sched_supervisor.core.runs.followers import STATUS_OF


class EndedReplay(Struct):
    run: RunRecord
    record: WorkflowRecord
    outcome: Outcome
    commands: Commands | None = None
    """It is None if they are not to be applied."""
    unseen: Sequence[AnyEntry] = ()
    """These entries came while it was on its worker."""
    started: list[list[RunRecord]] = []
    """The runs of each of its starts."""
    steps: list[RunRecord] = []
    parents: dict[int, ParentStatus] = {}
    """The statuses of the runs that its steps follow."""

    def ids(self, targets: Iterable[int]) -> list[int]:
        return [self.steps[~target].id if target < 0 else target for target in targets]

    def statuses(self, targets: Sequence[int]) -> dict[int, ParentStatus]:
        new = [self.steps[~target] for target in targets if target < 0]
        known = {target: self.parents[target] for target in targets if target >= 0}
        return known | {step.id: STATUS_OF[step.stage] for step in new}

    def check_targets(self, targets: Sequence[int]) -> None:
        if targets and ~min(targets) >= len(self.steps):
            raise InvalidRequest("it names a step that it has not started")


Accepted = tuple[EndedReplay, Commands]
