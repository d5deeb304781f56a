"""These sentences say what keeps one run from starting or ending, and nothing of its job's other runs."""

from collections.abc import Iterator

from sched_protocol.errors import UnknownRun
from sched_protocol.records import RunInfo
from sched_supervisor.core.core import Core
from sched_supervisor.core.model import RunRecord
from sched_supervisor.core.stages import QUEUED

from . import holds
from .holds import rounded

_PARENTS = 5


def explain_run(core: Core, run_id: int) -> list[str]:
    if not (found := core.store.runs.get([run_id])):
        raise UnknownRun.named(run_id)
    [run] = found
    [info] = core.store.history.describe([run_id])
    sentences = [*_stopping(core, run)] if info.is_stopping else []
    if run.stage in QUEUED:
        sentences += [*_own_wait(core, run, info), *holds.of_queued(core, run)]
        if run.stage == "ready" and not sentences:
            sentences.append("It is ready, and waits for its turn.")
        if run.expires_at is not None and not run.attempts:
            sentences.append(holds.expiry(core, run.id, run.expires_at))
    return sentences


def _stopping(core: Core, run: RunRecord) -> Iterator[str]:
    if run.cancelling:
        grace = rounded(core.catalog.spec(run.job).stop_grace)
        yield f"It has been cancelled, and is killed if it has not stopped {grace} after that (stop_grace)."
    else:
        yield "It has been cancelled, and is cleaning up. A second cancel ends it at once."


def _own_wait(core: Core, run: RunRecord, info: RunInfo) -> Iterator[str]:
    keys = core.store.unique_keys.of_runs([run.id]) if run.stage in ("delayed", "waiting") else []
    if keys and (text := holds.debouncing(core, run, keys[0])):
        yield text
    elif run.stage == "held":
        yield f"It is held until the code is changed, as {info.error}."
    elif run.stage == "suspended":
        yield holds.suspension(core, "It", info)
    elif run.stage == "waiting":
        yield _behind(core, run)
    elif run.stage == "delayed":
        yield f"{_why_delayed(run)}, and is due in {rounded(run.due_at - core.clock.wall)}."


def _behind(core: Core, run: RunRecord) -> str:
    if parents := sorted(core.store.dependencies.awaited(run.id, _PARENTS + 1)):
        named = ", ".join(f"run {parent}" for parent in parents[-_PARENTS:])
        return f"It waits for {named}{' and others' if len(parents) > _PARENTS else ''} to finish."
    if run.schedule is None:
        return "The runs that it follows have finished, and it is about to go on."
    overlap = core.catalog.spec(run.job).overlap
    line = core.schedule_runner.firing.unfinished(run.job, [run.schedule]).get(run.schedule, [])
    ahead = next((f"run {each.id}" for each in line if each.stage != "waiting"), "an earlier run")
    return f'It waits for {ahead} of its schedule to finish (overlap="{overlap}").'


def _why_delayed(run: RunRecord) -> str:
    if run.attempts:
        return "It waits for its next attempt"
    if run.schedule is not None:
        return "Its schedule's jitter has put it off"
    return "It was enqueued for later"
