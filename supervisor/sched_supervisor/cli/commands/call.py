"""`sched call` executes a job in this terminal, as a worker would, so that it can be debugged."""

import logging
from collections.abc import Coroutine
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import click

from sched_jobs import Job
from sched_jobs.workflows.log import describe_call
from sched_protocol.errors import UnknownJob
from sched_protocol.pool.messages import Outcome, Task
from sched_protocol.requests import ReadWorkflowLogs
from sched_protocol.text import one_line, suggestion
from sched_protocol.values import pack_call, pack_meta, unpack
from sched_protocol.workflows import Commands, decode_commands
from sched_supervisor.cli.options.call import TAKES_NEGATIVE_NUMBERS, call_argument, read_call
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.pool import crontab_option, setup_option
from sched_supervisor.cli.options.settings import Configured
from sched_supervisor.cli.options.types import MODULE, RUN
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.json import print_json
from sched_supervisor.cli.output.text import note
from sched_supervisor.cli.queries import workflow_names
from sched_worker.child.attempt import Attempt, call_hook, is_async
from sched_worker.child.main_loop import MainLoop
from sched_worker.child.not_run import watch_coroutines
from sched_worker.config import Code
from sched_worker.discovery import Program, discover

_NO_RUN = 0


@click.command(cls=Configured, context_settings=TAKES_NEGATIVE_NUMBERS)
@click.argument("job", required=False)
@call_argument
@click.option("--run", type=RUN, help="Take the job, the arguments and the context of this run.")
@click.option(
    "--module",
    "-m",
    "modules",
    type=MODULE,
    multiple=True,
    envvar="SCHED_MODULES",
    help="Load this module or file. Repeatable.  [default: the settings', and the job's own]",
)
@setup_option
@crontab_option
def call(job: str | None, arguments: tuple[str, ...], run: int | str | None, **sources: Any) -> None:
    """Run a job here, with its hooks, and record nothing.

    `breakpoint()` works. There is one attempt, with no timeout. The result is printed as JSON.
    A workflow runs its steps here too. With --run, it is replayed instead, and starts no step.

    \b
    Examples:
      sched call mail.send '"a@example.org"'
      sched call --run 42
    """
    if (job is None) == (run is None):
        raise click.UsageError("Give a job with its arguments, or --run, but not both.")
    task, queue = _task_of(run) if run is not None else (_new_task(job or "", arguments), None)
    loop = MainLoop()
    watch_coroutines()
    logging.root.setLevel(logging.INFO)
    program, found = _load(Code(sources["modules"], sources["setup"], sources["crontab"]), task.job)
    task.job = found.name
    task.retries_left = max(found.spec.retry.attempts - task.attempt, 0)
    outcome = _execute(program.serving((queue or found.spec.queue).__eq__), found, task, loop)
    _report(outcome)


def _new_task(job: str, arguments: tuple[str, ...]) -> Task:
    args, kwargs = read_call(arguments)
    return Task(_NO_RUN, 1, job, pack_call(tuple(args), kwargs))


def _task_of(run: int | str) -> tuple[Task, str]:
    client = connect()
    status = client.show(run)
    slot = status.scheduled_for.timestamp() if status.scheduled_for else None
    attempt = max(status.attempts, 1)
    task = Task(status.id, attempt, status.job, status.packed_call, slot, meta=pack_meta(status.meta))
    if status.job in workflow_names(client):
        if status.state == "succeeded":
            advice = f"`sched call {status.job}` with its arguments runs it afresh, with all of its steps"
            raise Failure(f"Run {status.id} has succeeded, so it has no log left to replay. {advice}.")
        logged = client.request(ReadWorkflowLogs(run=status.id)).runs
        task.log = logged[0].log if logged else None
    return task, status.queue


def _load(code: Code, name: str) -> tuple[Program, Job[..., Any]]:
    """The supervisor may have been given its modules on its command line, so the name says where to look."""
    program = discover(code)
    module = name.rpartition(".")[0]
    if program.find(name) is None and _exists(module):
        program = discover(Code((*code.modules, module)))
    if job := program.find(name):
        return program, job
    hint = suggestion(name, program.jobs) or " Name its module with --module."
    raise UnknownJob(f"There is no job named {name}.{hint}")


def _exists(module: str) -> bool:
    with suppress(ImportError, ValueError):
        return find_spec(module) is not None
    return False


def _execute(program: Program, job: Job[..., Any], task: Task, loop: MainLoop) -> Outcome:
    def complete(work: Coroutine[Any, Any, Any]) -> Any:
        return loop.get().run_until_complete(work)

    for hook in program.boot:
        if failure := call_hook(hook, complete):
            raise Failure(failure)
    loop.end_boot()
    # This applies only to records that meet no handler of the application's, as in a worker.
    logging.lastResort = logging.StreamHandler()
    logging.lastResort.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    attempt = Attempt(task, job, emit=lambda event: None)
    outcome: Outcome
    try:
        outcome = complete(attempt.arun()) if is_async(job) else attempt.run(lambda _, work: complete(work))
    finally:
        for failure in filter(None, (call_hook(hook, complete) for hook in program.shutdown)):
            note(failure)
    if attempt.exception and (outcome.ending == "unfit" or isinstance(attempt.exception, KeyboardInterrupt)):
        raise attempt.exception
    return outcome


def _report(outcome: Outcome) -> None:
    if outcome.commands:
        _report_commands(decode_commands(outcome.commands))
    if outcome.ending == "suspended":
        return
    if outcome.result is not None:
        print_json(unpack(outcome.result))
    if outcome.traceback:
        note(outcome.traceback.rstrip())
    if outcome.ending != "succeeded":
        raise Failure(f"The job did not succeed: {outcome.error}")
    if outcome.error:
        note(f"The job succeeded, but {outcome.error}")


def _report_commands(commands: Commands) -> None:
    for calls in commands.notes.calls:
        more = f", and {len(calls.keys) - 1:,} more of its kind" if calls.keys[1:] else ""
        note(one_line(f"It would call {describe_call(calls, 0)}{more}."))
    if wait := commands.wait:
        note(one_line(f"It would wait for {'the id of a new step' if wait.is_answered else wait}."))
