"""Measures how long a failover takes. Run it with scripts/failover."""

import io
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, redirect_stdout
from itertools import pairwise
from pathlib import Path

import click
import pytest

from tests.harness import wait_until
from tests.postgres import running_postgres
from tests.scenarios.remote.cluster import Machine, Traces, addresses
from tests.scenarios.remote.network import ROUTER, private_network

FAULTS = ("stopped", "killed", "frozen", "cut-off")
_SIGNALS = {"stopped": signal.SIGTERM, "killed": signal.SIGKILL, "frozen": signal.SIGSTOP}
_BEAT = """
    from sched_jobs import every

    @job(schedule=every("50ms"))
    def beat():
        trace("beats", time.monotonic())
"""
_CLIENT = """
    import time
    from jobs import echo, trace

    while True:
        echo.enqueue().result()
        trace("answers", time.monotonic())
        time.sleep(0.02)
"""


def measure(fault):
    """The longest gap in a schedule and in a client's results, and whether a long run went undisturbed."""
    with redirect_stdout(io.StringIO()), ExitStack() as resources:  # a machine prints its log at the end
        traces = Traces(Path(resources.enter_context(tempfile.TemporaryDirectory()), "traces"))
        network = resources.enter_context(private_network()) if fault == "cut-off" else None
        store = "--store", resources.enter_context(running_postgres(ROUTER if network else "127.0.0.1")).url()
        old, new, pool, client = machines = [Machine(traces.folder.parent / name, traces) for name in "abcd"]
        for machine in machines:
            resources.enter_context(closing(network.plug_in(machine) if network else machine))
            machine.add_jobs(_BEAT)
        old.listen(*store)
        new.stand_by(*store)
        key = old.key("worker")
        pool.work(key, old, new, workers=3)
        client.env |= {"SCHED_KEY": key, "SCHED_ADDRESS": addresses(old, new), "SCHED_TIMEOUT": "60"}
        client.spawn(_CLIENT)
        wait_until(lambda: len(traces.lines("answers")) > 20)
        old.client.enqueue("jobs.tick")
        traces.wait_for_attempt(1)

        if network:
            network.isolate(old)
        else:
            old.process.send_signal(_SIGNALS[fault])
        wait_until(lambda: new.client.status().ready)
        led_at = time.monotonic()
        gaps = [_longest_gap(traces, name, led_at) for name in ("beats", "answers")]
        ticks = len(traces.lines("ticks"))
        wait_until(lambda: len(traces.lines("ticks")) > ticks)
        return *gaps, len(traces.attempts()) == 1


def _longest_gap(traces, name, led_at):
    wait_until(lambda: sum(float(line) > led_at for line in traces.lines(name)) > 10)
    return max(later - earlier for earlier, later in pairwise(sorted(map(float, traces.lines(name)))))


def _spread(seconds):
    return f"{statistics.median(seconds):.1f} s (at most {max(seconds):.1f})"


@click.command(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.argument("faults", nargs=-1, type=click.Choice(FAULTS))
@click.option("--repeat", type=click.IntRange(1), default=5, help="Failovers of each kind.")
def main(faults, repeat):
    """Fail a leader over, with a standby, a remote pool and a remote client, and print a Markdown table.

    It starts a PostgreSQL server of its own. `cut-off` needs root, for network namespaces.
    """
    click.echo("| The leader is | Gap in a 50 ms schedule | Gap in a client's results | A long remote run |")
    click.echo("|---|---|---|---|")
    for fault in faults or FAULTS:
        try:
            beats, answers, survivals = zip(*(measure(fault) for _ in range(repeat)), strict=True)
        except pytest.skip.Exception as reason:
            raise click.ClickException(f"Cannot measure {fault}. {reason}") from None
        click.echo(
            f"| {fault} | {_spread(beats)} | {_spread(answers)} | went on, {sum(survivals)} of {repeat} |"
        )


if __name__ == "__main__":
    main(prog_name="scripts/failover")
