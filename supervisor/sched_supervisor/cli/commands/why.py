"""`sched why` explains what a job is doing, and what holds it back."""

import time

import click

from sched_protocol.durations import DAY
from sched_protocol.records import Explanation, JobInfo, RunInfo, ScheduleInfo
from sched_protocol.text import one_line, plural
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import complete_job
from sched_supervisor.cli.output.calendar import left_out_lines
from sched_supervisor.cli.output.json import json_option, print_json
from sched_supervisor.cli.output.text import say
from sched_supervisor.cli.output.wording import in_full, outcome, requested_at
from sched_supervisor.formatting import local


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
    zone = client.status().zone
    _section("Schedules", _schedule_lines(explanation, zone))
    if left_out := [line for schedule in explanation.schedules for line in _left_out(schedule, zone)]:
        _section("Left out, from a week ago to the next slot", left_out)
    _section("Now", explanation.holds or ["Nothing holds it back."])
    _section("Recent runs, newest first", [_run_line(run) for run in explanation.recent] or ["None."])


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


def _schedule_lines(explanation: Explanation, zone: str | None) -> list[str]:
    job = explanation.job
    if not job.schedules:
        return ["None. It runs when it is enqueued."]
    lines = [_schedule_line(schedule, zone) for schedule in explanation.schedules]
    if (more := job.schedules - len(lines)) > 0:
        lines.append(f"And {more:,} more: `sched schedule list {job.name}` shows all.")
    return lines


def _schedule_line(schedule: ScheduleInfo, zone: str | None) -> str:
    name = f"{schedule.name}: " if schedule.name else ""
    if schedule.rule is None:
        return f"{name}It cannot be read, and has stopped."
    coming = f"Next at {in_full(schedule.next_at)}." if schedule.next_at else "No slot is due."
    if schedule.paused:
        coming = "It is paused."
    return f"{name}{schedule.rule.in_zone(zone).describe()}. {coming}"


def _left_out(schedule: ScheduleInfo, zone: str | None) -> list[str]:
    if schedule.rule is None:
        return []
    now, anchor = time.time(), schedule.anchor.timestamp()
    until = max(now, schedule.next_at.timestamp()) if schedule.next_at else now
    return left_out_lines(
        schedule.name, schedule.rule.in_zone(zone), max(now - 7 * DAY, anchor), until, anchor
    )


def _run_line(run: RunInfo) -> str:
    origin = "slot" if run.scheduled_for else "enqueued"
    return f"{origin:<8} {local(requested_at(run))}  run {run.id} {outcome(run)}"
