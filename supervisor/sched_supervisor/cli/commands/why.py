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
from sched_supervisor.cli.output.text import say, section
from sched_supervisor.cli.output.wording import (
    in_full,
    in_zone,
    outcome,
    problem_lines,
    requested_at,
    zone_name,
)
from sched_supervisor.cli.queries import fetch_outlooks
from sched_supervisor.outlook import Outlooks

_NOT_IN_HOLDS = ("failing", "missed", "starved", "late")
_SKIPPING = ", but slots are being skipped behind an unfinished run"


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
    outlooks = fetch_outlooks(client)
    say(one_line(_headline(explanation.job, is_paused=bool(outlooks.pause_of(explanation.job)))))
    problems = [each for each in explanation.problems if each.kind in _NOT_IN_HOLDS or not explanation.holds]
    section("Needs attention", [line for problem in problems for line in problem_lines(problem)])
    zone = outlooks.status.zone
    section("Schedules", _schedule_lines(explanation, outlooks))
    left_out = [line for schedule in explanation.schedules for line in _left_out(schedule, zone)]
    section("Left out, from a week ago to the next slot", left_out)
    if explanation.holds or not problems:
        section("Now", explanation.holds or ["Nothing holds it back."])
    recent = [_run_line(run) for run in explanation.recent]
    section(f"Recent runs, newest first ({zone_name()})", recent or ["None."])


def _headline(job: JobInfo, is_paused: bool) -> str:
    if job.state == "failed":
        state = "has failed, and nothing more is scheduled" if job.is_failing else "is idle"
    else:
        words = dict.fromkeys([job.state, *["paused"] * is_paused, *["failing"] * job.is_failing])
        state = f"is {' and '.join(words)}"
    sentences = [f"{job.name} {state}."]
    if job.runs["queued"]:
        sentences.append(f"It has {plural(job.runs['queued'], 'run')} queued.")
    if job.next_at:
        unless = ", and waits while it is paused" if is_paused else _SKIPPING * job.is_skipping
        sentences.append(f"Its next slot is at {in_full(job.next_at)}{unless}.")
    return " ".join(sentences)


def _schedule_lines(explanation: Explanation, outlooks: Outlooks) -> list[str]:
    job = explanation.job
    if not job.schedules:
        return ["None. It runs when it is enqueued."]
    lines = [_schedule_line(outlooks, job, schedule) for schedule in explanation.schedules]
    if (more := job.schedules - len(lines)) > 0:
        lines.append(f"And {more:,} more: `sched schedule list {job.name}` shows all.")
    return lines


def _schedule_line(outlooks: Outlooks, job: JobInfo, schedule: ScheduleInfo) -> str:
    name = f"{schedule.name}: " if schedule.name else ""
    if schedule.rule is None:
        return f"{name}It cannot be read, and has stopped."
    outlook = outlooks.of_schedule(job, schedule)
    if schedule.paused:
        coming = "It is paused."
    elif schedule.hold:
        coming = "It is held."
    elif not schedule.next_at:
        coming = "No slot is due."
    elif outlook.state == "paused":
        coming = "It waits for the pause to end."
    else:
        coming = f"Next at {in_full(outlook.at)}{_SKIPPING if schedule.is_skipping else ''}."
    return f"{name}{schedule.rule.in_zone(outlooks.status.zone).describe()}. {coming}"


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
    return f"{origin:<8} {in_zone(requested_at(run))}  run {run.id} {outcome(run)}"
