"""Ours with a very long queue, against itself with a short one."""

from benchmark.rows import DURATION, MEMORY, RATE, WITHIN_HALF_AGAIN, Ceiling, Metric, Ratio, Row
from benchmark.suites.cluster import STORES
from benchmark.trials import Trial

PUNCTUAL = Ceiling("within its interval", 100)
CHORES = {"quiet": "left alone", "list": "listing", "cancel": "cancelling", "prune": "pruning"}
PROMPT = Ceiling("a second", 1000)
SEARCHES = {
    "common": "`sched runs --search`, for text that all have",
    "recent": "for one among the newest 10,000",
    "oldest": "for the oldest, by text",
    "number": "for the oldest, by a number",
    "page": "the dashboard's first page",
}
SCHEDULE_VIEWS = {
    "list": "the dashboard's list",
    "search": "a search of them all",
    "overview": "the Overview",
    "job": "their job's page",
    "timeline": "the timeline",
    "why": "`sched why`",
}


def rows(runs):
    def backlog(size):
        return Trial("ours", "scale.backlog", {"runs": size}, label=f"ours with {size:,} queued")

    full, usual, empty = backlog(runs), backlog(runs // 10), backlog(0)
    upkeep = Trial("ours", "scale.upkeep", {"runs": runs})
    small = Ceiling("100 MiB", 100)
    yield Row("memory", f"Supervisor's peak RSS, {runs:,} runs of 1 KB", MEMORY, full, (usual,), must=small)
    yield Row("restart", "Restart to first job", DURATION, full, (empty,), must=WITHIN_HALF_AGAIN)
    yield Row("drain", "Drain", RATE, full, (usual,), must=Ratio("80%", 0.8))
    for chore, doing in CHORES.items():
        title = f"Lateness of a 100 ms job, {doing}"
        yield Row("upkeep", f"{title}, p50", Metric(f"{chore}_p50_ms", "ms"), upkeep)
        yield Row("upkeep", f"{title}, worst", Metric(f"{chore}_max_ms", "ms"), upkeep, must=PUNCTUAL)
    for chore in ("cancel", "prune"):
        yield Row("upkeep", f"Time to {chore} them all", Metric(f"{chore}_seconds", "s"), upkeep)
    yield Row("upkeep", "Supervisor's peak RSS meanwhile", MEMORY, upkeep, must=small)
    for store, system in STORES.values():
        searches = Trial(system, "finding.search", {"runs": runs})
        yield from _answers("search", f"{store}, {runs:,} runs", searches, SEARCHES)
        views = Trial(system, "finding.schedules", {"count": runs // 10})
        yield from _answers("schedules", f"{store}, {runs // 10:,} schedules", views, SCHEDULE_VIEWS)


def _answers(name, setting, trial, questions):
    for key, question in questions.items():
        yield Row(name, f"{setting}: {question}", Metric(f"{key}_ms", "ms"), trial, must=PROMPT)
    yield Row(name, f"{setting}: worst lateness meanwhile", Metric("late_ms", "ms"), trial, must=PUNCTUAL)
