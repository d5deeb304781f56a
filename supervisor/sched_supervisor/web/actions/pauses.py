"""Pauses are set and lifted. Each is lifted by itself, so an answer says which others still hold."""

from sched_jobs import AsyncClient
from sched_protocol.errors import UnknownJob
from sched_protocol.requests import FindSchedules
from sched_protocol.text import plural
from sched_supervisor.outlook import Outlooks

from .orders import Order, Outcome


async def set_paused(paused: bool, order: Order) -> Outcome:
    client = order.client
    switch = client.pause if paused else client.resume
    if "everything" in order.query:
        await switch()
        return Outcome("Paused everything.") if paused else await _resumed_everything(client)
    if queue := order.query.get("queue"):
        await switch(queue=queue)
        is_held = not paused and (await client.status()).paused
        return _outcome(paused, f"queue {queue}", "everything is paused" if is_held else None)
    return await _set_jobs_paused(paused, order)


async def _set_jobs_paused(paused: bool, order: Order) -> Outcome:
    client = order.client
    schedule = order.query.get("schedule")
    jobs = []
    refusals = []
    for job in order.jobs():
        try:
            await (client.pause if paused else client.resume)(job, schedule=schedule)
            jobs.append(job)
        except UnknownJob as refusal:
            refusals.append(refusal)
    if not jobs:
        raise refusals[0]
    subject = jobs[0] if len(jobs) == 1 else plural(len(jobs), "job")
    if schedule is not None:
        subject = f"the schedule {schedule or 'in the code'} of {subject}"
    holds = [] if paused else await _holds(client, jobs, schedule)
    if 0 < len(holds) < len(jobs):
        free = plural(len(jobs) - len(holds), "job")
        outcome = Outcome(f"Resumed {free}. Still paused: {len(holds):,}, as {holds[0]}.", "warn")
    else:
        outcome = _outcome(paused, subject, holds[0] if holds else None)
    return Outcome(f"{outcome.message} {refusals[0]}", "warn") if refusals else outcome


async def _holds(client: AsyncClient, names: list[str], schedule: str | None) -> list[str]:
    """It gives a cause for each of these jobs, or of their schedules of this name, that is still paused."""
    outlooks = Outlooks(await client.status(), await client.queues())
    found = []
    for job in [job for job in await client.jobs() if job.name in names]:
        if schedule is None:
            found.append(outlooks.of_job(job))
        else:
            page = await client.request(FindSchedules(job.name, names=(schedule,)))
            found += (outlooks.of_schedule(job, each) for each in page.schedules)
    causes = [outlook.cause for outlook in found if outlook.state == "paused" and outlook.cause]
    return [cause[0].lower() + cause[1:].removesuffix(".") for cause in causes]


async def _resumed_everything(client: AsyncClient) -> Outcome:
    jobs = await client.jobs()
    counts = {
        "queue": sum(queue.paused for queue in await client.queues()),
        "job": sum(job.paused for job in jobs),
        "schedule": sum(job.paused_schedules for job in jobs),
    }
    if held := [plural(count, noun) for noun, count in counts.items() if count]:
        return Outcome(f"Lifted the pause of everything. Still paused by name: {' and '.join(held)}.", "warn")
    return Outcome("Resumed everything.")


def _outcome(paused: bool, subject: str, hold: str | None) -> Outcome:
    if hold:
        return Outcome(f"Still paused, as {hold}. Only the pause of {subject} itself is lifted.", "warn")
    return Outcome(f"{'Paused' if paused else 'Resumed'} {subject}.")
