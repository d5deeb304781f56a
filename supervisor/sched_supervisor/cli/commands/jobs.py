"""`sched why`."""

import click

from sched_protocol.records import Explanation, JobInfo, RunInfo, ScheduleInfo
from sched_protocol.text import one_line, plural
from sched_supervisor.cli.options.connection import complete_job, complete_queue, connect
from sched_supervisor.cli.options.settings import together
from sched_supervisor.cli.output.json import json_option, print_json
from sched_supervisor.cli.output.text import note, say
from sched_supervisor.cli.output.wording import asked_for, in_full, remark, took
from sched_supervisor.formatting import local

_NAMED = 10

scope_options = together(
    click.argument("job", required=False, shell_complete=complete_job),
    click.option("--queue", metavar="NAME", shell_complete=complete_queue, help="A queue instead of a job."),
)


@click.command()
@click.argument("job", shell_complete=complete_job)
@json_option
def why(job: str, as_json: bool) -> None:
    """Say when a job runs next, what holds it, and how it last ran."""
    client = connect()
    explanation = client.why(job)
    if as_json:
        print_json(explanation)
        return
    say(one_line(_headline(explanation.job)))
    _section("Schedules", _schedules(explanation, client.status().zone))
    _section("Now", explanation.holds or ["Nothing holds it back."])
    _section("Recent runs, newest first", [_fate(run) for run in explanation.recent] or ["None."])


def _section(title: str, lines: list[str]) -> None:
    say(f"\n{title}:")
    for line in lines:
        say(f"  {one_line(line)}")


def _headline(job: JobInfo) -> str:
    state = "has failed, and nothing more is scheduled" if job.state == "failed" else f"is {job.state}"
    sentences = [f"{job.name} {state}."]
    if job.runs["queued"]:
        sentences.append(f"It has {plural(job.runs['queued'], 'run')} queued.")
    if job.next_at:
        sentences.append(f"Its next slot is at {in_full(job.next_at)}.")
    return " ".join(sentences)


def _schedules(explanation: Explanation, zone: str | None) -> list[str]:
    job = explanation.job
    if not job.schedules:
        return ["None. It runs when it is enqueued."]
    lines = [_schedule(schedule, zone) for schedule in explanation.schedules]
    if (more := job.schedules - len(lines)) > 0:
        lines.append(f"And {more:,} more: `sched schedule list {job.name}` shows all.")
    return lines


def _schedule(schedule: ScheduleInfo, zone: str | None) -> str:
    name = f"{schedule.name}: " if schedule.name else ""
    if schedule.rule is None:
        return f"{name}It cannot be read, and has stopped."
    coming = f"Next at {in_full(schedule.next_at)}." if schedule.next_at else "No slot is due."
    return f"{name}{schedule.rule.in_zone(zone).describe()}. {coming}"


def _fate(run: RunInfo) -> str:
    origin = "slot" if run.scheduled_for else "enqueued"
    attempts = plural(run.attempts, "attempt") if run.attempts > 1 else None
    costs = ", ".join(filter(None, [took(run), attempts]))
    outcome = f"{run.state} ({costs})" if costs else run.state
    detail = remark(run)
    return f"{origin:<8} {local(asked_for(run))}  run {run.id} {outcome}{f': {detail}' if detail else ''}"


@click.command()
@scope_options
def pause(job: str | None, queue: str | None) -> None:
    """Start no more runs of a job, of a queue or of anything.

    Running jobs finish, and enqueues are still taken. A pause survives a restart.

    \b
    Examples:
      sched pause
      sched pause reports.nightly
      sched pause --queue mail
    """
    scope = _scope(job, queue)
    client = connect(patient=True)
    known = [each.name for each in client.queues()] if queue else []
    client.pause(job, queue=queue)
    say(f"Paused {scope}.")
    if queue and queue not in known:
        note(one_line(f"No job uses that queue yet. The queues are: {', '.join(known)}."))


@click.command()
@scope_options
def resume(job: str | None, queue: str | None) -> None:
    """Undo the pause of a job, of a queue or of everything.

    Each pause is undone by itself: a job that was paused by name stays so after a plain `sched resume`.
    """
    scope = _scope(job, queue)
    client = connect(patient=True)
    client.resume(job, queue=queue)
    say(f"Resumed {scope}.")
    jobs = [client.why(job).job] if job else client.jobs()
    held = [each.name for each in jobs if each.state == "paused" and queue in (None, each.spec.queue)]
    if held:
        names = ", ".join(held[:_NAMED]) + (", ..." if held[_NAMED:] else "")
        note(one_line(f"Another pause still holds {names}. `sched why {held[0]}` says which."))


def _scope(job: str | None, queue: str | None) -> str:
    if job is not None and queue is not None:
        raise click.UsageError("Name a job or a queue, not both.")
    return one_line(job or (f"queue {queue}" if queue else "everything"))
