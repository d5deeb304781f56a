"""The job admin serves the requests that pause, resume, schedule or cancel a job."""

from math import inf

from sched_protocol.errors import InvalidRequest
from sched_protocol.requests import PutSchedule, SetPaused, SetSchedulePaused
from sched_protocol.text import quoted
from sched_protocol.values import pack_meta

from .model import ScheduleState, Scope
from .retention.space import DiskSpace
from .scheduling.runner import ScheduleRunner
from .state import State
from .state.catalog import EVERYTHING


class JobAdmin:
    def __init__(self, state: State, schedule_runner: ScheduleRunner, space: DiskSpace) -> None:
        self._schedules = state.store.schedules
        self._catalog = state.catalog
        self._clock = state.clock
        self._lanes = state.lanes
        self._streaks = state.streaks
        self._schedule_runner = schedule_runner
        self._space = space

    def set_paused(self, request: SetPaused) -> None:
        if request.job and request.queue:
            raise InvalidRequest("name a job or a queue, not both")
        scope = EVERYTHING
        if request.job:
            scope = Scope("job", self._catalog.find(request.job).spec.name)
        elif request.queue:
            scope = Scope("queue", request.queue)
        if scope in self._catalog.pauses and not request.paused:
            self._catalog.resumed_at[scope] = self._clock.wall
        self._catalog.set_paused(scope, request.paused)
        if request.paused:
            self._lanes.lapse_claims(inf)  # No limit must keep a place for a paused lane.
        else:
            for gate in [gate for gate in self._lanes.held if gate.kind == "pause"]:
                self._lanes.reopen(gate)
            self._schedule_runner.resume()

    def find_schedule(self, job: str, name: str) -> ScheduleState:
        if found := self._schedules.get(job, [name]):
            return found[0]
        which = f"named {quoted(name)}" if name else "in its code"
        raise InvalidRequest(f"{job} has no schedule {which}")

    def set_schedule_paused(self, request: SetSchedulePaused) -> None:
        job = self._catalog.find(request.job).spec.name
        schedule = self.find_schedule(job, request.schedule)
        if schedule.paused and not request.paused:
            self._catalog.resumed_at["schedule", job, request.schedule] = self._clock.wall
        self._schedules.set_paused(schedule, request.paused)
        if request.paused:
            self._streaks.forget(job, [request.schedule], ["starved"])
        else:
            self._schedule_runner.resume()

    def put_schedule(self, request: PutSchedule) -> ScheduleState:
        self._space.require(len(request.call) + len(pack_meta(request.options.meta) or b""))
        known = self._catalog.get(request.job)
        try:
            request.rule.validate()
            rule = request.rule.spread_by(known.spec.first_name if known else request.job, request.name)
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        spec = self._catalog.accept(request.job, request.origin).spec
        stored = next(iter(self._schedules.get(spec.name, [request.name])), None)
        return self._schedule_runner.put(spec, request.name, rule, request.call, stored, request.options)

    def cancel(self, name: str) -> bool:
        if job := self._catalog.get(name):
            self._schedule_runner.remove(job.spec.name)
            job.cancelled = True
            self._catalog.touch(job)
        return job is not None
