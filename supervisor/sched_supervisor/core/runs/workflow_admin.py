"""A cancel or a retry of a workflow is an entry in its log. A cancel also reaches its unfinished steps."""

from collections.abc import Container, Iterator, Sequence

from sched_protocol.requests import CHUNK, Selector
from sched_protocol.workflows import CancelAsked, Retried
from sched_supervisor.core.model import RunRecord, StepCancel
from sched_supervisor.core.stages import UNFINISHED
from sched_supervisor.core.state import State

_CANCELS_A_TURN = 16


class WorkflowAdmin:
    def __init__(self, state: State) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._transitions = state.transitions
        self._logs = state.workflow_logs

    def cancel(self, runs: Sequence[RunRecord], is_forced: bool) -> Sequence[RunRecord]:
        """Ask the workflows that have begun, and were not asked before, to stop. Returns the other runs."""
        is_workflow = self._catalog.is_workflow
        begun = [run for run in runs if run.attempts and run.stage in UNFINISHED and is_workflow(run)]
        if not begun:
            return runs
        records = self._logs.open(begun)
        asked = {run for run, record in records.items() if not (is_forced or record.is_cancelling)}
        for run, record in records.items():
            record.is_cancelling = True
            if run in asked:
                self._logs.add(record, [CancelAsked()])
            else:
                self._logs.end_wait(record)
            cancel = StepCancel(run, self._store.runs.last_id + 1, is_forced=run not in asked)
            self._store.workflows.put_step_cancel(cancel)
        self._logs.save(records.values())
        self._transitions.move([run for run in begun if run.id in asked and run.stage == "delayed"], "ready")
        return [run for run in runs if run.id not in asked]

    def retry(self, runs: Sequence[RunRecord], accept_changes: bool) -> None:
        records = self._store.workflows.get([run.id for run in runs if run.is_workflow])
        for record in records.values():
            record.is_cancelling = False
            self._logs.add(record, [Retried(accept_changes, is_requested=True)])
        self._logs.save(records.values())
        self._store.workflows.drop_step_cancels(records)

    def steps_to_cancel(self) -> Iterator[tuple[list[RunRecord], bool]]:
        """Each chunk comes with whether it is forced. The newest go first, as they may follow the others."""
        workflows = self._store.workflows
        cancels = workflows.step_cancels(_CANCELS_A_TURN)
        room = CHUNK
        for cancel in cancels:
            ids, below = self._store.search.scan(Selector(parent=cancel.workflow), cancel.below, room)
            if below is None:
                workflows.drop_step_cancels([cancel.workflow])
            else:
                workflows.put_step_cancel(cancel._replace(below=below))
            steps = [run for run in self._store.runs.get(ids) if run.stage in UNFINISHED]
            yield (steps, True) if cancel.is_forced else (self.not_cleaning_up(steps), False)
            if (room := room - len(ids)) <= 0:
                return

    def without_needed_steps(self, runs: Sequence[RunRecord], going: Container[int] = ()) -> list[RunRecord]:
        """Leave out the steps of workflows that are unfinished or can be retried, and are not `going`."""
        needing = self._store.workflows.get({run.workflow for run in runs if run.workflow})
        return [run for run in runs if run.workflow not in needing or run.workflow in going]

    def not_cleaning_up(self, runs: list[RunRecord]) -> list[RunRecord]:
        """Only a client's own cancel counts as a second one, and not one that comes from a workflow."""
        records = self._store.workflows.get([run.id for run in runs if run.is_workflow])
        return [run for run in runs if not (run.id in records and records[run.id].is_cancelling)]
