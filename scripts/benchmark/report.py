"""The results as Markdown."""

import math
import statistics

BUSY_PERCENT = 20
VERDICTS = {True: "met", False: "**missed**", None: "not judged"}
HEADINGS = ("Workload", "Ours", "Against", "Theirs", "Ratio", "Must reach", "Aim")


def number(value):
    """Three significant digits: the noise is larger than the fourth."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 100 <= rounded < math.inf else f"{rounded:g}"


def ratio_text(ratio):
    return "" if ratio in (None, 0, math.inf) else f"{number(ratio)}\N{MULTIPLICATION SIGN}"


def _figure(row, trial, results):
    values = results.values(trial, row.metric.key)
    if not values:
        return "failed"
    low, high = number(min(values)), number(max(values))
    spread = "" if low == high else f" ({low} to {high})"
    return f"{number(statistics.median(values))} {row.metric.unit}{spread}"


def _verdict(target, row, results):
    return f"{target.text}: {VERDICTS[target.is_met(row, results)]}" if target else ""


def _lines(row, results):
    """One line for each peer. The first has our figure, the verdicts, and the rival that decides them."""
    best = row.best_rival(results)
    peers = [trial for trial in (*row.trials[1:], *row.on_request) if trial.key in results.by_trial]
    peers.sort(key=lambda trial: trial != best)
    compared = [
        [peer.name, _figure(row, peer, results), ratio_text(row.ratio(results, peer))] for peer in peers
    ]
    first, *rest = compared or [["", "", ""]]
    verdicts = [_verdict(target, row, results) for target in (row.must, row.aim)]
    yield [row.title, _figure(row, row.ours, results), *first, *verdicts]
    for cells in rest:
        yield ["", "", *cells, "", ""]


def _table(rows, results):
    lines = [line for row in rows for line in _lines(row, results)]
    columns = [column for column in zip(HEADINGS, *lines, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    headings, *body = zip(*columns, strict=True)
    for cells in (headings, ["-" * width for width in widths], *body):
        yield f"| {' | '.join(map(str.ljust, cells, widths))} |"


def _notes(results, machine):
    repeats = [(key, figures) for key, each in results.by_trial.items() for figures in each]
    rounds = max(map(len, results.by_trial.values()))
    yield f"Medians of {rounds}, with the range. A ratio above 1 favours ours."
    yield (
        f"{machine['cores']} cores ({machine['architecture']}), Python {machine['python']}, "
        f"{machine['file_system']} with {number(machine['sync_microseconds'])} µs for a sync."
    )
    if busy := sum(figures.get("background_cpu_percent", 0) > BUSY_PERCENT for _, figures in repeats):
        yield f"**The machine was busy with other work before {busy} of {len(repeats)} trials.**"
    for key, figures in repeats:
        if "error" in figures:
            yield f"- `{key}` failed: {figures['error']}"


def markdown(rows, results, machine):
    return "\n".join([*_table(rows, results), "", *_notes(results, machine)])
