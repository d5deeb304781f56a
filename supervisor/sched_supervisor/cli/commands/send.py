"""`sched send` gives a workflow a message."""

import click

from sched_protocol.text import one_line
from sched_supervisor.cli.options.call import TAKES_NEGATIVE_NUMBERS, read_json, refuse_flag
from sched_supervisor.cli.options.connection import connect
from sched_supervisor.cli.options.selection import complete_message, complete_workflow
from sched_supervisor.cli.options.types import RUN
from sched_supervisor.cli.output.exits import Failure
from sched_supervisor.cli.output.text import note, say


@click.command(context_settings=TAKES_NEGATIVE_NUMBERS)
@click.argument("run", type=RUN, shell_complete=complete_workflow)
@click.argument("name", shell_complete=complete_message)
@click.argument("value", metavar="[JSON]", default="null")
def send(run: int | str, name: str, value: str) -> None:
    """Send a message to a workflow.

    It is kept until the workflow asks for it. If no supervisor answers, it waits in the inbox.

    \b
    Examples:
      sched send 42 packed '[1, 2]'
      sched send "$(sched find shop.fulfil order-7)" approved
    """
    refuse_flag(name)
    refuse_flag(value)
    message = read_json(value)
    handle = connect(wait=True).get(run)
    is_unfinished = handle.send(name, message)
    if is_unfinished is None:
        note("No supervisor has answered, so the message waits in the inbox.")
    elif is_unfinished:
        say(one_line(f"Sent {name} to run {run}."))
    else:
        state = handle.status().state
        fate = f"kept for `sched retry {run}`" if state in ("failed", "cancelled") else "dropped"
        raise Failure(f"Run {run} has finished: its state is {state}. The message is {fate}.")
