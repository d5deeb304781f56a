"""The command line of scripts/bench."""

import json
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmark import chart, machine, report, trials
from benchmark.rows import Results
from benchmark.suites import cluster, deployed, features, peers, scale, wide, workflows
from benchmark.systems import PEERS, WORKFLOW_PEERS

RESULTS_FOLDER = Path(__file__).parents[2] / "build" / "bench"
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


class Names(click.ParamType):
    name = "NAME,..."

    def __init__(self, known):
        self.choice = click.Choice(list(dict.fromkeys(known)))

    def convert(self, value, param, ctx):
        return [self.choice.convert(name.strip(), param, ctx) for name in value.split(",")]


def names_option(flag, parameter, known, purpose):
    names = Names(known)
    return click.option(flag, parameter, type=names, help=f"{purpose}: {', '.join(names.choice.choices)}.")


def milliseconds(ctx, param, text):
    if text is None:
        return None
    if not re.fullmatch(r"\d+(\.\d+)?ms", text):
        raise click.BadParameter(f"{text!r} is not a number of milliseconds, such as 2ms")
    return float(text.removesuffix("ms")) / 1000


def suite_options(rows, repeat):
    options = [
        names_option("--rows", "row_names", (row.name for row in rows), "Only these rows"),
        click.option("--repeat", type=click.IntRange(1), default=repeat, help="Measurements of each figure."),
        click.option(
            "--scratch",
            type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
            default=tempfile.gettempdir(),
            help="A folder on the disk to measure.",
        ),
        click.option("--json", "json_file", type=OUTPUT_FILE, help="[default: build/bench/SUITE-TIME.json]"),
        click.option("--chart", "chart_file", type=OUTPUT_FILE, help="Draw the ratios in this SVG file."),
        click.option("--load", type=click.File(), help="Report on this saved JSON, and measure nothing."),
    ]

    def decorate(command):
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


@click.group(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
def bench():
    """Measure sched-supervisor, and print a Markdown table. The default suite is `peers`.

    Keep the machine otherwise idle, and compare figures only within one invocation.
    The exit status is 1 if something could not be measured; a missed target is only reported.
    """


@bench.command("peers")
@suite_options([*peers.ROWS, *peers.slow_disk_rows(0)], repeat=3)
@names_option("--peers", "peer_names", [*PEERS, "none"], "These peers, in every row that suits them")
@click.option(
    "--sync-delay",
    callback=milliseconds,
    metavar="2ms",
    help="Measure the sync-* rows in place of the usual ones: count syncs, and add this to each.",
)
def peers_suite(peer_names, sync_delay, row_names, **options):
    """Ours beside other queues and schedulers (about 8 minutes)."""
    slow = [] if sync_delay is None else list(peers.slow_disk_rows(sync_delay))
    if not slow and any(name.startswith("sync-") for name in row_names or ()):
        raise click.UsageError("The sync-* rows need --sync-delay, such as 2ms, or 0ms only to count.")
    rows = [*peers.ROWS, *slow] if row_names else slow or peers.ROWS
    run_suite(rows, row_names, peer_names=peer_names, **options)


@bench.command("deployed")
@suite_options(deployed.ROWS, repeat=3)
@names_option("--peers", "peer_names", ["none"], "Ours alone")
def deployed_suite(**options):
    """Ours beside the peers with heavy imports, a distant database and a slow disk (about 8 minutes)."""
    run_suite(deployed.ROWS, **options)


@bench.command("scale")
@suite_options(scale.rows(0), repeat=1)
@click.option("--runs", type=click.IntRange(10_000), default=1_000_000, help="The length of the queue.")
def scale_suite(runs, **options):
    """Ours with a million queued runs of 1 KB, and searches among as many."""
    run_suite(list(scale.rows(runs)), **options)


@bench.command("wide")
@suite_options(wide.ROWS, repeat=1)
def wide_suite(**options):
    """Ours through each interface and feature."""
    run_suite(wide.ROWS, **options)


@bench.command("features")
@suite_options(features.ROWS, repeat=1)
def features_suite(**options):
    """Each of six features through each interface, small and at ten times the size."""
    run_suite(features.ROWS, **options)


@bench.command("cluster")
@suite_options(cluster.rows(1, 1), repeat=1)
@click.option("--pools", type=click.IntRange(1), default=10, help="sched-worker processes.")
@click.option("--workers", type=click.IntRange(1), default=20, help="Workers in each.")
def cluster_suite(pools, workers, **options):
    """The supervisor's cost for each run, with 200 remote workers (about 6 GB of memory)."""
    run_suite(list(cluster.rows(pools, workers)), **options)


@bench.command("workflows")
@suite_options(workflows.rows(1), repeat=3)
@names_option("--peers", "peer_names", [*WORKFLOW_PEERS, "none"], "Only these peers")
@click.option("--sleepers", type=click.IntRange(1000), default=100_000, help="Our sleeping workflows.")
def workflows_suite(sleepers, **options):
    """Our workflows beside DBOS, Absurd and flexiq (about 10 minutes)."""
    run_suite(workflows.rows(sleepers), **options)


def chosen_trials(rows, peer_names):
    for row in rows:
        if peer_names is None:
            yield from row.trials
        else:
            yield row.ours
            yield from (trial for trial in (*row.trials, *row.on_request) if trial.system in peer_names)


def measure(chosen, repeat, scratch, json_file):
    """Save after every trial, so that an interruption loses nothing."""
    record = {"command": sys.argv[1:], "machine": machine.describe(scratch), "trials": {}}
    json_file.parent.mkdir(parents=True, exist_ok=True)
    began = time.monotonic()
    for key, figures in trials.run_interleaved(chosen, repeat, scratch):
        record["trials"].setdefault(key, []).append(figures)
        json_file.write_text(json.dumps(record, indent=1) + "\n")
        summary = figures.get("error") or " ".join(f"{k}={report.number(v)}" for k, v in figures.items())
        click.echo(f"[{time.monotonic() - began:4.0f} s] {key}: {summary}", err=True)
    click.echo(f"Saved in {json_file}\n", err=True)
    return record


def read_record(file):
    try:
        record = json.load(file)
        return {"machine": record["machine"], "trials": record["trials"]}
    except (ValueError, KeyError, TypeError) as error:
        raise click.ClickException(f"{file.name} is not a file that scripts/bench saved: {error}") from None


def run_suite(rows, row_names, repeat, scratch, json_file, chart_file, load, peer_names=None):
    rows = [row for row in rows if row_names is None or row.name in row_names]
    default_name = f"{click.get_current_context().info_name}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    if load:
        record = read_record(load)
    else:
        record = measure(
            chosen_trials(rows, peer_names), repeat, scratch, json_file or RESULTS_FOLDER / default_name
        )
    results = Results(record["trials"])
    rows = [row for row in rows if row.ours.key in results.by_trial]
    if not rows:
        raise click.ClickException(f"{load.name} has none of these rows: give the options that made it.")
    click.echo(report.markdown(rows, results, record["machine"]))
    if chart_file:
        chart_file.parent.mkdir(parents=True, exist_ok=True)
        chart_file.write_text(chart.svg(rows, results), encoding="utf-8")
    if any("error" in figures for repeats in results.by_trial.values() for figures in repeats):
        sys.exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and workers are stopped
    arguments = sys.argv[1:]
    names_a_suite = arguments and arguments[0] in {*bench.commands, "-h", "--help"}
    bench(arguments if names_a_suite else ["peers", *arguments], prog_name="scripts/bench")
