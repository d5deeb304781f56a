"""A step's exception is its workflow's to handle. It reaches the test only if the workflow never looks."""

from sched_jobs import RunFailed
from sched_protocol.pool.messages import Outcome, Task
from sched_protocol.workflows import RunEnded, decode_commands, read_log
from sched_supervisor.core.model import RunRecord


class StepErrors:
    def __init__(self) -> None:
        self._errors: dict[int, tuple[str, BaseException]] = {}
        """Each failed step has its job and its exception."""
        self._steps: dict[int, dict[int, bool]] = {}
        """Each unfinished workflow has its failed steps, with whether it has seen them."""

    def note(self, task: Task, outcome: Outcome) -> None:
        self._errors.pop(task.run, None)  # It was retried.
        if outcome.commands and (steps := self._steps.setdefault(task.run, {})):
            notes = decode_commands(outcome.commands).notes
            entries, _ = read_log(task.log)
            for position in notes.handled + notes.blamed:
                if type(end := entries[position]) is RunEnded:
                    steps[end.run] = True

    def hold(self, run: RunRecord, error: BaseException) -> bool:
        """False unless it is a step of an unfinished workflow."""
        if run.workflow not in self._steps:
            return False
        self._errors[run.id] = run.job, error
        self._steps[run.workflow][run.id] = False
        return True

    def cause_of(self, error: BaseException) -> BaseException | None:
        """The step's own exception, if this one only reports it."""
        held = self._errors.get(error.status.id) if isinstance(error, RunFailed) else None
        return held[1] if held else None

    def release(self, workflow: int) -> list[BaseException]:
        """Those that it has not seen. To see one part of a fan-out fail is to see all that fail alike."""
        steps = self._steps.pop(workflow, {})
        failures = {step: self._errors[step] for step in steps if step in self._errors}
        kinds = {(job, type(error)) for step, (job, error) in failures.items() if steps[step]}
        unseen = [error for job, error in failures.values() if (job, type(error)) not in kinds]
        for error in unseen:
            error.add_note(f"Its workflow, run {workflow}, has not waited for this step.")
        return unseen

    def release_all(self) -> list[BaseException]:
        return [error for workflow in [*self._steps] for error in self.release(workflow)]
