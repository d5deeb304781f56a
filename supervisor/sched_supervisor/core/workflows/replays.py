"""A replay ends with commands. All of them are applied in the commit that ends it, or none is."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import DecodeError, Struct
from msgspec.structs import replace

from sched_protocol.errors import InvalidRequest, Refused
from sched_protocol.pool.messages import Outcome
from sched_protocol.requests import check_enqueue
from sched_protocol.workflows import (
    AnyEntry,
    CancelAsked,
    Commands,
    MessageSent,
    Notes,
    Replayed,
    Wait,
    decode_commands,
)
from sched_supervisor.core.counts import ROW_BYTES
from sched_supervisor.core.model import ParentStatus, RunRecord, WorkflowRecord
from sched_supervisor.core.retention.space import DiskSpace
from sched_supervisor.core.runs.admin import RunAdmin
from sched_supervisor.core.runs.enqueue import Admission
from sched_supervisor.core.runs.followers import STATUS_OF, Followers
from sched_supervisor.core.runs.outcomes import Outcomes
from sched_supervisor.core.stages import RETRYABLE
from sched_supervisor.core.state import State
from sched_supervisor.core.state.workers import WorkerRecord

from .messages import Messages

_FULL_DISK_SECONDS = 5.0


class _Replay(Struct):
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


_Accepted = tuple[_Replay, Commands]


class Replays:
    """A replay has no effect but its commands. So one that cannot be applied now can simply be repeated."""

    def __init__(
        self,
        state: State,
        admission: Admission,
        outcomes: Outcomes,
        admin: RunAdmin,
        followers: Followers,
        messages: Messages,
        space: DiskSpace,
    ) -> None:
        self._store = state.store
        self._transitions = state.transitions
        self._logs = state.workflow_logs
        self._admission = admission
        self._outcomes = outcomes
        self._admin = admin
        self._followers = followers
        self._messages = messages
        self._space = space

    def settle(self, worker: WorkerRecord, outcomes: Sequence[Outcome]) -> None:
        """Settle these outcomes, among which some have commands."""
        held = {each.run: each for each in outcomes if each.commands and worker.holds(each.run, each.attempt)}
        records = self._logs.open([worker.runs[run] for run in held])
        replays = {run: _Replay(worker.runs[run], records[run], outcome) for run, outcome in held.items()}
        size = 0
        for replay in replays.values():
            size += self._check(replay, size)
        accepted = [(replay, replay.commands) for replay in replays.values() if replay.commands]
        watches = self._start_steps(accepted)
        answered = [replay.run for replay in replays.values() if self._log(replay)]
        succeeded = {run for run, replay in replays.items() if replay.outcome.ending == "succeeded"}
        self._store.workflows.remove(succeeded)
        self._logs.save([record for run, record in records.items() if run not in succeeded])
        self._outcomes.settle(
            worker, [replays[each.run].outcome if held.get(each.run) is each else each for each in outcomes]
        )
        self._transitions.move(answered, "ready")
        # These may reach the workflows above, which must therefore be stored by now.
        self._send(accepted)
        self._cancel(accepted)
        watches += self._rerun(accepted)
        watches += [(run, replay.run.id) for replay, asked in accepted for run in replay.ids(asked.watches)]
        self._logs.watch(watches)
        self._hand_over_failures(accepted)

    def _check(self, replay: _Replay, taken: int) -> int:
        """Accept its commands, or change its outcome. Returns the bytes that it will store."""
        outcome = replay.outcome
        replay.run.began_at = replay.record.began_at
        has_succeeded = outcome.ending == "succeeded"
        if replay.run.cancelling and not has_succeeded:
            replay.outcome = replace(outcome, ending="cancelled", error="cancelled on request")
            return 0
        try:
            commands = decode_commands(outcome.commands or b"")
            replay.unseen = self._logs.added_since(replay.record, commands.notes.seen, commands.seen_bytes)
            if not has_succeeded and any(type(entry) is CancelAsked for entry in replay.unseen):
                replay.outcome = replace(outcome, ending="suspended")
                return 0
            self._make_steps(replay, commands)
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

    def _make_steps(self, replay: _Replay, commands: Commands) -> None:
        """Raises Refused before anything is stored."""
        for start in commands.starts:
            request = start.request
            runs = self._admission.make_runs(request, workflow=replay.run.id)
            check_enqueue(request.calls, len(start.after), request.options.unique, runs[0].meta)
            self._store.runs.check_lane(runs[0])
            _check_targets(replay, start.after)
            replay.started.append(runs)
            replay.steps += runs
        if followed := {run for start in commands.starts for run in start.after if run >= 0}:
            replay.parents = self._followers.statuses(followed)
        sizes = Counter[int]()
        for target, name, value in commands.messages:
            sizes[target] += len(name) + len(value)
        awaited = commands.wait.runs if commands.wait else ()
        _check_targets(replay, [*sizes, *commands.cancels, *commands.watches, *awaited])
        for target in [target for target in sizes if target < 0]:
            self._messages.check_job(replay.steps[~target])
        if sizes:
            self._messages.check({run: size for run, size in sizes.items() if run >= 0})

    def _start_steps(self, accepted: list[_Accepted]) -> list[tuple[int, int]]:
        """Returns each run that stands in for a step, by its unique key, with the step's workflow."""
        plain: list[RunRecord] = []
        others = []
        for replay, commands in accepted:
            for start, runs in zip(commands.starts, replay.started, strict=True):
                if start.after or start.request.options.unique:
                    others.append((replay, commands, start, runs))
                else:
                    plain += runs
        self._transitions.add(plain)
        stand_ins = []
        keys = [(runs[0].job, key) for *_, start, runs in others if (key := start.request.options.unique)]
        holders = self._admission.find_holders(keys)
        for replay, commands, start, runs in others:
            held = holders.get((runs[0].job, start.request.options.unique or ""))
            if not self._admission.admit(
                runs, start.request.options, replay.statuses(start.after), 0.0, holders
            ):
                stand_ins.append((runs[0].id, replay.run.id))
            elif held and held[0].run == replay.run.id and replay.outcome.ending == "succeeded":
                self._hand_on_messages(replay, commands, runs[0].id)
        return stand_ins

    def _log(self, replay: _Replay) -> bool:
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
        if replay.outcome.ending != "suspended":
            return False
        record.began_at = record.began_at or replay.outcome.started_at
        return not self._logs.begin_wait(record, wait, replay.unseen)

    def _send(self, accepted: list[_Accepted]) -> None:
        messages = defaultdict[int, list[MessageSent]](list)
        for replay, commands in accepted:
            for target, name, value in commands.messages:
                messages[replay.ids([target])[0]].append(MessageSent(name, value))
        if messages:
            self._logs.deliver(messages, self._store.runs.get(messages))

    def _cancel(self, accepted: list[_Accepted]) -> None:
        if ids := {run for replay, commands in accepted for run in replay.ids(commands.cancels)}:
            self._admin.cancel_for_workflow(ids)

    def _rerun(self, accepted: list[_Accepted]) -> list[tuple[int, int]]:
        """Returns the runs that only stand in for a step, or are gone, each with the step's workflow."""
        watches = []
        for replay, commands in [
            (replay, commands) for replay, commands in accepted if commands.notes.reruns
        ]:
            self._followers.announce_finished()
            runs = self._store.runs.get(commands.notes.reruns)
            self._admin.retry([run for run in runs if run.stage in RETRYABLE], commands.accepts_changes)
            own = {run.id for run in runs if run.workflow == replay.run.id}
            watches += [(run, replay.run.id) for run in commands.notes.reruns if run not in own]
        return watches

    def _hand_on_messages(self, replay: _Replay, commands: Commands, successor: int) -> None:
        """What a workflow has not received goes to the successor that takes its key."""
        entries = self._logs.added_since(replay.record, 0, 0)
        unread = [*(entries[at] for at in commands.unread if at < len(entries)), *replay.unseen]
        commands.messages[:0] = [
            (successor, each.name, each.value) for each in unread if type(each) is MessageSent
        ]

    def _hand_over_failures(self, accepted: list[_Accepted]) -> None:
        pairs = {(run, replay.run.id) for replay, commands in accepted for run in commands.failed_steps}
        steps = self._store.runs.get({run for run, _ in pairs})
        self._transitions.mark_dealt_with(
            [r for r in steps if r.stage == "dead" and (r.id, r.workflow) in pairs]
        )


def _check_targets(replay: _Replay, targets: Sequence[int]) -> None:
    if targets and ~min(targets) >= len(replay.steps):
        raise InvalidRequest("it names a step that it has not started")
