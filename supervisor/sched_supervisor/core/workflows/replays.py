"""A replay ends with commands. All of them are applied in the commit that ends it, or none is."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import DecodeError
from msgspec.structs import replace

from sched_protocol.errors import Refused
from sched_protocol.pool.messages import Outcome
from sched_protocol.workflows import (
    CancelAsked,
    Commands,
    MessageSent,
    Notes,
    Replayed,
    Retried,
    Wait,
    decode_commands,
)
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.runs.admin import RunAdmin
from sched_supervisor.core.runs.outcomes import CANCELLED, Outcomes
from sched_supervisor.core.state import State
from sched_supervisor.core.state.workers import WorkerRecord

from .ended_replay import Accepted, EndedReplay
from .messages import Messages
from .steps import Steps

_FULL_DISK_SECONDS = 5.0


class Replays:
    """A replay has no effect but its commands. So one that cannot be applied now can simply be repeated."""

    def __init__(
        self,
        state: State,
        steps: Steps,
        outcomes: Outcomes,
        admin: RunAdmin,
        messages: Messages,
        space: DiskSpace,
    ) -> None:
        self._store = state.store
        self._transitions = state.transitions
        self._logs = state.workflow_logs
        self._steps = steps
        self._outcomes = outcomes
        self._admin = admin
        self._messages = messages
        self._space = space

    def settle(self, worker: WorkerRecord, outcomes: Sequence[Outcome]) -> None:
        """Settle these outcomes, among which some have commands."""
        held = {each.run: each for each in outcomes if each.commands and worker.holds(each.run, each.attempt)}
        replays = self._check_all(worker, held)
        accepted = [(replay, replay.commands) for replay in replays.values() if replay.commands]
        watches = self._steps.start(accepted)
        answered = [replay.run for replay in replays.values() if self._log(replay)]
        succeeded = {run for run, replay in replays.items() if replay.outcome.ending == "succeeded"}
        self._store.workflows.remove(succeeded)
        self._logs.save([replay.record for run, replay in replays.items() if run not in succeeded])
        self._outcomes.settle(
            worker, [replays[each.run].outcome if held.get(each.run) is each else each for each in outcomes]
        )
        self._transitions.move(answered, "ready")
        # These may reach the workflows above, which must therefore be stored by now.
        self._send(accepted)
        self._cancel(accepted)
        for replay, commands in accepted:
            watches += [(run, replay.run.id) for run in replay.ids(commands.watches)]
            if commands.notes.reruns:
                watches += self._steps.rerun(replay, commands)
        self._logs.watch(watches)
        self._steps.hand_over_failures(accepted)

    def _check_all(self, worker: WorkerRecord, held: dict[int, Outcome]) -> dict[int, EndedReplay]:
        unannounced = self._transitions.finished
        records = self._logs.open([worker.runs[run] for run in held])
        replays = {run: EndedReplay(worker.runs[run], records[run], outcome) for run, outcome in held.items()}
        size = 0
        for replay in replays.values():
            size += self._check(replay, size)
        if self._transitions.finished is not unannounced:
            # Making room has announced those ends, perhaps in these logs, so the records are stale.
            return self._check_all(worker, held)
        return replays

    def _check(self, replay: EndedReplay, taken: int) -> int:
        """Accept its commands, or change its outcome. Returns the bytes that it will store."""
        outcome = replay.outcome
        replay.run.began_at = replay.record.began_at
        has_succeeded = outcome.ending == "succeeded"
        if replay.run.cancelling and not has_succeeded:
            replay.outcome = replace(outcome, ending="cancelled", error=CANCELLED["error"])
            return 0
        try:
            commands = decode_commands(outcome.commands or b"")
            replay.unseen = self._logs.added_since(replay.record, commands.notes.seen, commands.seen_bytes)
            if not has_succeeded and any(type(entry) is CancelAsked for entry in replay.unseen):
                replay.outcome = replace(outcome, ending="suspended")
                return 0
            self._steps.make(replay, commands)
            self._check_others(replay, commands)
        except (Refused, DecodeError, OverflowError) as error:
            cause = f"what the workflow asked for was refused: {error}"
            replay.outcome = replace(outcome, ending="gave_up", result=None, error=cause, traceback=None)
            return 0
        size = len(outcome.commands or b"") + len(replay.steps) * ROW_BYTES
        if not self._space.fits_result(taken + size):
            cause = "the store's disk had no room for its steps"
            replay.outcome = replace(outcome, ending="deferred", error=cause, retry_after=_FULL_DISK_SECONDS)
            return 0
        replay.commands = commands
        return size

    def _log(self, replay: EndedReplay) -> bool:
        """Returns whether it is suspended with nothing left to wait for."""
        record, commands = replay.record, replay.commands
        wait = (commands and commands.wait) or Wait()
        wait.runs = replay.ids(wait.runs)
        self._logs.end_wait(record)
        # A workflow that keeps deferring itself adds nothing, so that its log does not grow without end.
        if commands and replay.outcome.ending != "succeeded" and commands.notes != Notes(commands.notes.seen):
            steps = [step.id for step in replay.steps]
            self._logs.add(
                record, [Replayed(commands.notes, steps, replay.ids(commands.cancels), wait.awaited)]
            )
            if replay.outcome.ending == "deferred" and commands.notes.blamed:
                self._logs.add(record, [Retried()])
        if replay.outcome.ending != "suspended":
            return False
        record.began_at = record.began_at or replay.outcome.started_at
        return not self._logs.begin_wait(record, wait, replay.unseen)

    def _send(self, accepted: list[Accepted]) -> None:
        messages = defaultdict[int, list[MessageSent]](list)
        for replay, commands in accepted:
            for target, name, value in commands.messages:
                messages[replay.ids([target])[0]].append(MessageSent(name, value))
        if messages:
            self._logs.deliver(messages, self._store.runs.get(messages))

    def _cancel(self, accepted: list[Accepted]) -> None:
        if ids := {run for replay, commands in accepted for run in replay.ids(commands.cancels)}:
            self._admin.cancel_for_workflow(ids)

    def _check_others(self, replay: EndedReplay, commands: Commands) -> None:
        """Raises Refused unless its messages, cancels and waits can be applied."""
        sizes = Counter[int]()
        for target, name, value in commands.messages:
            sizes[target] += len(name) + len(value)
        awaited = commands.wait.runs if commands.wait else ()
        replay.check_targets([*sizes, *commands.cancels, *commands.watches, *awaited])
        for target in [target for target in sizes if target < 0]:
            self._messages.check_job(replay.steps[~target])
        if sizes:
            self._messages.check({run: size for run, size in sizes.items() if run >= 0})
