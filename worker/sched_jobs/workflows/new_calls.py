"""The calls that a replay makes for the first time become its commands, within the workflow's limits."""

from collections.abc import Sequence

from sched_jobs import transport
from sched_jobs.client.enqueue_hooks import Enqueuing, hooked, hooks
from sched_jobs.durable import Diverged, WorkflowError, outside_workflow
from sched_protocol.limits import (
    ENQUEUE_RUNS,
    MESSAGE_BYTES,
    MIB,
    WORKFLOW_BYTES,
    WORKFLOW_CALLS,
    WORKFLOW_SMALL_BYTES,
)
from sched_protocol.requests import Enqueue
from sched_protocol.workflows import Calls, Commands, Notes, Start

from .keys import preview_of
from .log import Log, describe_call

ADVICE = (
    "Its calls must be the same at each replay: take ids, times and look-ups from context().record() or a"
    " step. Mend the code and retry the run, or accept the new call with `sched retry --accept-changes`."
)


class NewCalls:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.commands = Commands(Notes(len(log.entries)), log.size)
        self.debounced = 0
        self.is_torn = False
        """Whether steps were noted, and then could not be started."""
        self._steps = 0
        self.next_number = len(log.answers)
        self._sent_bytes = self._recorded_bytes = 0

    def add_step(self, job: str, call: bytes, key: bytes) -> tuple[int, int]:
        """Returns the call's number and the step's target. `start` must follow."""
        self._sent_bytes += len(call)
        number = self._add(job, call, key, None)
        self._steps += 1
        self.is_torn = True
        return number, ~(self._steps - 1)

    def add_effect(self, subject: str, call: bytes, key: bytes, value: bytes) -> int:
        self._recorded_bytes += len(value)
        if len(value) > WORKFLOW_SMALL_BYTES and self._log.size + self._recorded_bytes > WORKFLOW_BYTES:
            limit = f"{WORKFLOW_BYTES // MIB} MiB of results, messages and recorded values"
            raise WorkflowError(
                f"A workflow can keep {limit}: store large data elsewhere, and pass its name."
            )
        return self._add(subject, call, key, value)

    def add_message(self, target: int, name: str, value: bytes) -> None:
        self._sent_bytes += len(value)
        self.commands.messages.append((target, name, value))

    def start(self, request: Enqueue, after: Sequence[int]) -> None:
        """Single enqueues in a row are joined, which makes them as cheap to store as `enqueue_many`."""
        if hooks:
            request = outside_workflow(lambda: _with_meta(request))
        self.is_torn = False
        self.debounced += bool(request.options.debounce)
        starts = self.commands.starts
        if starts and not (after or starts[-1].after) and _can_join(starts[-1].request, request):
            starts[-1].request.calls.extend(request.calls)
        else:
            starts.append(Start(request, [*after]))

    def check_divergence(self) -> None:
        """Call this once the function has ended, as it may claim its recorded calls in any order."""
        notes = self.commands.notes
        firsts = {calls.subject: calls for calls in reversed(notes.calls)}
        for subject, calls in reversed(firsts.items()):
            if not (unclaimed := self._log.unclaimed(subject)):
                continue
            if not self._log.accepts_changes:
                recorded, new = self._log.describe(unclaimed[0]), describe_call(calls, 0)
                raise Diverged(f"The workflow now calls {new}, and no longer {recorded}. {ADVICE}")
            notes.excused += unclaimed

    def _add(self, subject: str, call: bytes, key: bytes, value: bytes | None) -> int:
        if self.next_number >= WORKFLOW_CALLS:
            raise WorkflowError(
                f"A workflow can make {WORKFLOW_CALLS:,} calls of steps, record() and send():"
                " give parts of the work to child workflows."
            )
        if self._sent_bytes > MESSAGE_BYTES:
            raise WorkflowError(
                f"A workflow can send {MESSAGE_BYTES // MIB} MiB of arguments and messages between waits."
            )
        groups = self.commands.notes.calls
        if not groups or groups[-1].subject != subject:
            groups.append(Calls(subject, [], [], None if value is None else []))
        calls = groups[-1]
        calls.keys.append(key)
        calls.previews.append(preview_of(call, key))
        if calls.values is not None and value is not None:
            calls.values.append(value)
        self.next_number += 1
        return self.next_number - 1


def _with_meta(request: Enqueue) -> Enqueue:
    with hooked(enqueuing := Enqueuing.of(transport.default(), request)):
        return enqueuing.with_meta(request)


def _can_join(last: Enqueue, request: Enqueue) -> bool:
    is_alike = (last.job, last.origin, last.options) == (request.job, request.origin, request.options)
    is_plain = not (request.options.unique or request.options.meta)
    return is_alike and is_plain and len(last.calls) + len(request.calls) <= ENQUEUE_RUNS
