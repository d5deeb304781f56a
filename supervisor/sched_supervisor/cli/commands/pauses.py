"""`sched pause` holds back a job, a schedule, a queue or everything, and `sched resume` lets it go."""

import click

from sched_protocol.requests import FindSchedules
from sched_protocol.text import one_line
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import complete_job, complete_queue
from sched_supervisor.cli.options.settings import together
from sched_supervisor.cli.output.text import note, say
from sched_supervisor.cli.output.wording import first_few
from sched_supervisor.cli.queries import fetch_outlooks

_JOBS_SHOWN = 10

scope_options = together(
    click.argument("job", required=False, shell_complete=complete_job),
    click.option("--queue", metavar="NAME", shell_complete=complete_queue, help="A queue instead of a job."),
    click.option(
        "--schedule", metavar="NAME", help='Only this schedule of the job. The one in its code is "".'
    ),
)


@click.command()
@scope_options
def pause(job: str | None, queue: str | None, schedule: str | None) -> None:
    """Start no more runs of a job, of a queue or of anything.

    Running jobs finish, and enqueues are still taken. A pause survives a restart.
    A paused schedule makes no more runs, and those that it has made go on.

    \b
    Examples:
      sched pause
      sched pause reports.nightly
      sched pause reports.weekly --schedule tenant-7
      sched pause --queue mail
    """
    scope = _scope(job, queue, schedule)
    client = connect(wait=True)
    known = [each.name for each in client.queues()] if queue else []
    client.pause(job, queue=queue, schedule=schedule)
    say(f"Paused {scope}.")
    if queue and queue not in known:
        note(one_line(f"No job uses that queue yet. The queues are: {', '.join(known)}."))


@click.command()
@scope_options
def resume(job: str | None, queue: str | None, schedule: str | None) -> None:
    """Undo the pause of a job, of a schedule, of a queue or of everything.

    Each pause is undone by itself: a job that was paused by name stays so after a plain `sched resume`.
    """
    scope = _scope(job, queue, schedule)
    client = connect(wait=True)
    client.resume(job, queue=queue, schedule=schedule)
    outlooks = fetch_outlooks(client)
    why = client.why(job) if job else None
    if why and schedule is not None:
        found = client.request(FindSchedules(why.job.name, names=(schedule,))).schedules
        queue = found[0].options.queue if found else None
    if others := [*outlooks.pauses(why.job if why else None, queue)]:
        say(f"Lifted any pause of {scope} itself, but it stays paused:")
        for other in others:
            say(one_line(f"  {other.text}: `{other.command}` lets it go on."))
        return
    say(f"Resumed {scope}.")
    jobs = [] if why else [each for each in client.jobs() if queue in (None, each.spec.queue)]
    if held := [each.name for each in jobs if outlooks.pause_of(each)]:
        names = first_few(held, _JOBS_SHOWN)
        note(one_line(f"Another pause still holds {names}. `sched why {held[0]}` says which."))
    elif why and schedule is None and any(each.paused for each in why.schedules):
        note(one_line(f"Another pause still holds a schedule of {job}. `sched why {job}` says which."))


def _scope(job: str | None, queue: str | None, schedule: str | None) -> str:
    if job is not None and queue is not None:
        raise click.UsageError("Name a job or a queue, not both.")
    if schedule is not None:
        if job is None:
            raise click.UsageError("Name the job that has the schedule.")
        return one_line(f"the schedule {schedule or 'in the code'} of {job}")
    return one_line(job or (f"queue {queue}" if queue else "everything"))
