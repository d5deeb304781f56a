"""A message is stored in its workflow's log, where it stays in order until the workflow asks for it."""

from collections.abc import Mapping

from sched_protocol.errors import InvalidRequest, UnknownRun
from sched_protocol.limits import MIB, WORKFLOW_BYTES
from sched_protocol.requests import CHUNK
from sched_protocol.workflows import MessageSent
from sched_supervisor.core.model import RunRecord
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.stages import UNFINISHED
from sched_supervisor.core.state import State


class Messages:
    def __init__(self, state: State, space: DiskSpace) -> None:
        self._store = state.store
        self._catalog = state.catalog
        self._logs = state.workflow_logs
        self._space = space

    def send(self, run: int, name: str, value: bytes) -> bool:
        """Returns whether the workflow is unfinished."""
        self._space.require(len(value))  # It goes first, as it may delete the run to make room.
        if not (runs := self.check({run: len(name) + len(value)})):
            raise UnknownRun.named(run)
        self._logs.deliver({run: [MessageSent(name, value)]}, runs)
        return runs[0].stage in UNFINISHED

    def check(self, sizes: Mapping[int, int]) -> list[RunRecord]:
        """Raise InvalidRequest unless each run can take so many bytes. Returns those that exist."""
        runs = self._store.runs.get(sizes)
        for run in runs:
            self.check_job(run)
        for record in self._store.workflows.get([run.id for run in runs if run.is_workflow]).values():
            if record.size + sizes[record.run] > WORKFLOW_BYTES:
                limit = f"the limit of {WORKFLOW_BYTES // MIB} MiB of results and messages"
                raise InvalidRequest(f"the message would take run {record.run} past {limit}")
        return runs

    def check_job(self, run: RunRecord) -> None:
        """A job that no worker has yet is taken on trust, as at its enqueue."""
        job = self._catalog.get(run.job)
        if job and job.code_ids and not (run.is_workflow or job.spec.is_workflow):
            raise InvalidRequest(f"{run.job} is no workflow, so its runs cannot receive messages")

    def active_run(self, newest: int) -> int:
        """A debounced run may wait behind one with its key, which must get the messages or never finish."""
        awaited = self._store.dependencies.awaited(newest, CHUNK)
        return min([run for run, any_end in awaited.items() if any_end], default=newest)
