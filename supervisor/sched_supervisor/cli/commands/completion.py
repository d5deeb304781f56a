"""`sched completion` prints a shell's completion script."""

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands, flags, jobs, queues and workflows.

    \b
    Examples:
      eval "$(sched completion bash)"    # in ~/.bashrc; likewise for zsh
      sched completion fish > ~/.config/fish/completions/sched.fish
    """
    click.echo(_SHELLS[shell](ctx.find_root().command, {}, "sched", "_SCHED_COMPLETE").source())
