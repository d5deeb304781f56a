"""The steps that replays ask for are checked and started here, and run again after a workflow's retry."""

from sched_protocol.requests import check_enqueue
from sched_protocol.workflows import Commands, MessageSent
from sched_supervisor.core.model import RunRecord
from sched_supervisor.core.runs.admin import RunAdmin
from sched_supervisor.core.runs.enqueue import Admission
from sched_supervisor.core.runs.followers import Followers
from sched_supervisor.core.stages import RETRYABLE
from sched_supervisor.core.state import State

from .ended_replay import Accepted, EndedReplay


class Steps:
    def __init__(self, state: State, admission: Admission, admin: RunAdmin, followers: Followers) -> None:
        self._store = state.store
        self._transitions = state.transitions
        self._logs = state.workflow_logs
        self._admission = admission
        self._admin = admin
        self._followers = followers

    def make(self, replay: EndedReplay, commands: Commands) -> None:
        """Raises Refused before anything is stored."""
        for start in commands.starts:
            request = start.request
            runs = self._admission.make_runs(request, workflow=replay.run.id)
            check_enqueue(request.calls, len(start.after), request.options.unique, runs[0].meta)
            self._store.runs.check_lane(runs[0])
            replay.check_targets(start.after)
            replay.started.append(runs)
            replay.steps += runs
        if followed := {run for start in commands.starts for run in start.after if run >= 0}:
            replay.parents = self._followers.statuses(followed)

    def start(self, accepted: list[Accepted]) -> list[tuple[int, int]]:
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
            options = start.request.options
            held = holders.get((runs[0].job, options.unique or ""))
            if not self._admission.admit(runs, options, replay.statuses(start.after), holders=holders):
                stand_ins.append((runs[0].id, replay.run.id))
            elif held and held[0].run == replay.run.id and replay.outcome.ending == "succeeded":
                self._hand_on_messages(replay, commands, runs[0].id)
        return stand_ins

    def rerun(self, replay: EndedReplay, commands: Commands) -> list[tuple[int, int]]:
        """Returns the runs whose ends will not be logged unless the workflow watches them, each with it."""
        self._followers.announce_finished()
        runs = self._store.runs.get(commands.notes.reruns)
        self._admin.retry(
            [run for run in runs if run.stage in RETRYABLE], commands.accepts_changes, keep_delays=True
        )
        # A step that follows another comes back only with that one, which the workflow may have gone on from.
        parents = self._store.dependencies.worst_parents([run.id for run in runs if run.stage in RETRYABLE])
        going: set[int] = set()
        for run in runs:
            if run.id not in parents or parents[run.id][0] in going:
                going.add(run.id)
        logged = {run.id for run in runs if run.id in going and run.workflow == replay.run.id}
        return [(run, replay.run.id) for run in commands.notes.reruns if run not in logged]

    def hand_over_failures(self, accepted: list[Accepted]) -> None:
        pairs = {(run, replay.run.id) for replay, commands in accepted for run in commands.failed_steps}
        steps = self._store.runs.get({run for run, _ in pairs})
        dead = [step for step in steps if step.stage == "dead" and (step.id, step.workflow) in pairs]
        self._transitions.mark_dealt_with(dead)

    def _hand_on_messages(self, replay: EndedReplay, commands: Commands, successor: int) -> None:
        """What a workflow has not received goes to the successor that takes its key."""
        entries = self._logs.added_since(replay.record, 0, 0)
        unread = [*(entries[at] for at in commands.unread if at < len(entries)), *replay.unseen]
        commands.messages[:0] = [
            (successor, each.name, each.value) for each in unread if type(each) is MessageSent
        ]
