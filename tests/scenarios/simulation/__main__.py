"""Run many seeds of the simulation, or print the trace of one."""

import logging
import time
from collections import Counter
from multiprocessing import Pool

import click

from .scenario import Scenario, simulate

logging.getLogger("sched").disabled = True  # the accounting warns of the faults that it is dealt


def attempt(seed: int) -> tuple[Counter[str], str | None]:
    try:
        return simulate(seed).happened, None
    except Exception as error:
        return Counter(), f"seed {seed}: {error!r}"


def replay(seed: int) -> None:
    scenario = Scenario(seed)
    try:
        scenario.play()
    finally:
        click.echo("\n".join(scenario.world.trace))


@click.command(help=__doc__)
@click.option("--seeds", default=10_000, show_default=True, help="How many to run.")
@click.option("--first", default=0, show_default=True, help="The first of them.")
@click.option("--processes", type=click.IntRange(1), help="Default: one for each core.")
@click.option("--seed", type=int, help="Replay this one, and print every step.")
def main(seeds: int, first: int, processes: int | None, seed: int | None) -> None:
    if seed is not None:
        replay(seed)
        return
    started = time.monotonic()
    happened = Counter[str]()
    failures = 0
    with Pool(processes, maxtasksperchild=20) as pool:  # A seed leaves cycles that are never collected.
        for counts, failure in pool.imap(attempt, range(first, first + seeds), chunksize=10):
            happened += counts
            if failure:
                failures += 1
                click.echo(failure)
    for kind, times in sorted(happened.items()):
        click.echo(f"{times:>12,}  {kind}")
    click.echo(f"{seeds:,} seeds, {failures:,} failed, in {time.monotonic() - started:.0f} s")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main(prog_name="scripts/simulate")
