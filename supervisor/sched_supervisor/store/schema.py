"""The schema defines the tables and indexes, which are the same in both databases."""

import re
from collections.abc import Iterator, Mapping

from sched_supervisor.core.stages import KEPT_WITH_LOG
from sched_supervisor.core.store import StoreError

FORMAT = 2
"""A change to what is below needs a step in `migrations`."""

# SQLite reads a row from the left, so values that may be large come last, but for later additions.
# Those are mostly NULL, which costs no read.
TABLES = {
    "meta": "fingerprint {text}, idempotency_clock {real} NOT NULL, served_until {real}",
    "run_counts_mark": "counted_to {integer} NOT NULL",
    "run_counts": """
        job {text}, queue {text}, stage {text}, runs {integer} NOT NULL, bytes {integer} NOT NULL DEFAULT 0,
        PRIMARY KEY (job, queue, stage)""",
    "runs": """
        id {integer} PRIMARY KEY,
        stage {text} NOT NULL,
        job {text} NOT NULL,
        queue {text} NOT NULL,
        limit_key {text} NOT NULL,
        alone {flag} NOT NULL,
        sort_priority {integer} NOT NULL,  -- the negated priority, so that one direction orders a lane
        schedule {text},
        due_at {real} NOT NULL,
        attempts {integer} NOT NULL,
        cancelling {flag} NOT NULL,
        timeout {real},
        scheduled_for {real},
        enqueued_at {real} NOT NULL,
        started_at {real},
        finished_at {real},
        worker {text},
        slots {integer},
        last_slot {real},
        error {text},
        progress {bytes},
        call {bytes},
        result {bytes},
        reason {text},
        meta {bytes},
        expires_at {real},
        expires_in {real},  -- the duration that gave expires_at, if one did
        backfill {flag} NOT NULL DEFAULT FALSE,
        workflow {integer},  -- the run that it is a step of
        is_workflow {flag} NOT NULL DEFAULT FALSE,
        waits {integer} NOT NULL DEFAULT 0
    """,
    "workflows": """
        run {integer} PRIMARY KEY, entries {integer} NOT NULL, size {integer} NOT NULL,
        is_cancelling {flag} NOT NULL, began_at {real}, wake_at {real}, is_delay {flag} NOT NULL,
        wait {bytes}, tail {bytes} NOT NULL""",
    "workflow_logs": "run {integer}, start {integer}, chunk {bytes} NOT NULL, PRIMARY KEY (run, start)",
    "watchers": "run {integer}, workflow {integer}, PRIMARY KEY (run, workflow)",
    "step_cancels": """
        workflow {integer} PRIMARY KEY, below {integer} NOT NULL, is_forced {flag} NOT NULL""",
    "calls": "run {integer} PRIMARY KEY, call {bytes} NOT NULL",
    "sizes": "run {integer} PRIMARY KEY, bytes {integer} NOT NULL",  # of a run's rows in the other tables
    "attempts": """
        run {integer}, number {integer}, ending {text} NOT NULL, forgiven {flag} NOT NULL, worker {text},
        started_at {real}, finished_at {real}, error {text}, traceback {text}, error_types {text},
        due_at {real}, PRIMARY KEY (run, number)""",
    "outputs": """
        run {integer}, attempt {integer}, position {integer}, chunk {bytes} NOT NULL,
        PRIMARY KEY (run, attempt, position)""",
    "dependencies": """
        parent {integer}, run {integer}, status {integer} NOT NULL DEFAULT 1,
        any_end {flag} NOT NULL DEFAULT FALSE,  -- whether the parent only has to finish, in whichever way
        PRIMARY KEY (parent, run)""",
    "retired_followers": "run {integer} PRIMARY KEY",
    "cascades": "parent {integer} PRIMARY KEY, status {integer} NOT NULL, last_run {integer} NOT NULL",
    "unique_keys": """
        job {text}, digest {bytes}, run {integer}, until {real} NOT NULL,
        name {text}, slack {real}, called_at {real},
        PRIMARY KEY (job, digest, run)""",
    "rate_marks": """
        until {real} NOT NULL, job {text} NOT NULL, limit_key {text} NOT NULL,
        kind {text} NOT NULL DEFAULT 'job'  -- or 'limit', if `job` has the name of a shared limit
    """,
    "schedules": """
        job {text}, name {text}, parked {flag} NOT NULL, next_at {real}, anchor {real} NOT NULL,
        seen_at {real} NOT NULL, resumed_at {real} NOT NULL, skip {integer},
        rule {bytes}, call {bytes} NOT NULL, paused {flag} NOT NULL DEFAULT FALSE, options {bytes},
        queue {text},  -- that of its options, for a resume to go by
        stalled {flag} NOT NULL DEFAULT FALSE, last_run {integer}, last_state {text}, last_ended_at {real},
        PRIMARY KEY (job, name)""",
    "clock_steps": """
        number {integer} PRIMARY KEY, seconds {real} NOT NULL, noticed_at {real} NOT NULL,
        runs_below {integer} NOT NULL, job {text}, name {text}""",
    "jobs": "name {text} PRIMARY KEY, record {bytes} NOT NULL",
    "pauses": "scope {text}, name {text}, PRIMARY KEY (scope, name)",
    "idempotency": "request_id {bytes} PRIMARY KEY, given_at {real} NOT NULL, answer {bytes} NOT NULL",
    "receipts": """
        request_id {bytes} PRIMARY KEY, first_run {integer} NOT NULL, last_run {integer} NOT NULL,
        run {integer} NOT NULL  -- the newest of them that has not been deleted
    """,
    "messages": """
        run {integer}, number {integer}, name {text} NOT NULL, sent_at {real} NOT NULL, value {text} NOT NULL,
        PRIMARY KEY (run, number)""",
    "streaks": """
        job {text}, kind {text}, schedule {text}, is_enqueued {flag}, since {real} NOT NULL,
        count {integer} NOT NULL, run {integer} NOT NULL, cause {text},
        PRIMARY KEY (job, kind, schedule, is_enqueued)""",
    "activity": """
        step {integer}, start {integer}, succeeded {integer} NOT NULL, failed {integer} NOT NULL,
        ready {integer} NOT NULL, PRIMARY KEY (step, start)""",
    "outages": "ended_at {real} PRIMARY KEY, began_at {real} NOT NULL",
    "notifier": "id {integer} PRIMARY KEY, incidents {bytes} NOT NULL",
    "server_key": "secret {bytes} NOT NULL",
    "peer_keys": """
        name {text} PRIMARY KEY, role {text} NOT NULL, made_at {real} NOT NULL, public {bytes} NOT NULL""",
}
_NARROW = {
    "run_counts",
    "dependencies",
    "unique_keys",
    "pauses",
    "idempotency",
    "receipts",
    "watchers",
    "activity",
}
"""SQLite keeps these tables in their key's index, which saves a page in each commit."""

# A query must repeat a partial index's condition word for word, or SQLite will not use the index.
READY = "stage = 'ready'"
NOT_READY = "stage <> 'ready'"
DELAYED = "stage = 'delayed'"
LANE_KIND = "(CASE WHEN waits > 0 THEN 2 WHEN schedule IS NULL OR backfill THEN 0 ELSE 1 END)"
"""It is 1 for the run of a slot, and 2 for a workflow that has waited."""
OPEN_SLOT = "schedule IS NOT NULL AND finished_at IS NULL"
"""It names no stage, so that starting a run leaves its index alone."""
EXPIRING = "expires_at IS NOT NULL AND attempts = 0 AND finished_at IS NULL"

# Each of these expressions is in one index alone, so a query that uses it leaves the planner no choice.
# Given plain columns and stale statistics, PostgreSQL will walk a primary key from end to end.
ID_KEY = "id + 0"
RUN_KEY = "run + 0"
PARENT_KEY = "parent + 0"
SCHEDULE_KEY = "job || name"
LIMIT_KEY = "nullif(limit_key, '')"
SCHEDULE_NAME = "schedule || ''"
WORKFLOW_KEY = "workflow + 0"

_LOG_SIZE = "coalesce((SELECT size FROM workflows WHERE run = id), 0)"
SIZE = (
    "coalesce(length(call), 0) + coalesce(length(result), 0) + coalesce(length(meta), 0)"
    " + coalesce((SELECT bytes FROM sizes WHERE run = id), 0)"
)
"""The bytes of a run's arguments, metadata, result, output and errors."""
WITH_LOG = f"stage || '' IN {tuple(sorted(KEPT_WITH_LOG))}"
HISTORY_SIZE = f"{SIZE} + CASE WHEN is_workflow AND {WITH_LOG} THEN {_LOG_SIZE} ELSE 0 END"
"""What a run counts for in the history. A log grows apart from its run's record, so `SIZE` leaves it out."""
CALL = "coalesce(call, (SELECT call FROM calls WHERE run = id))"
CALL_BYTES = "coalesce(length(call), (SELECT length(call) FROM calls WHERE run = id))"

_INDEXES = {
    "runs_by_lane": f"runs (job, queue, limit_key, alone, {LANE_KIND}, sort_priority, id) WHERE {READY}",
    "runs_by_stage": f"runs (stage, job, ({ID_KEY})) WHERE {NOT_READY}",
    "runs_by_time": f"runs (due_at, id) WHERE {DELAYED}",
    "runs_by_schedule": f"runs (schedule, job, backfill, id) WHERE {OPEN_SLOT}",
    "runs_by_expiry": f"runs (expires_at, id) WHERE {EXPIRING}",
    "runs_of_limit_key": f"runs (({LIMIT_KEY}), ({ID_KEY})) WHERE {LIMIT_KEY} IS NOT NULL",
    "runs_of_schedule": f"runs (({SCHEDULE_NAME}), ({ID_KEY})) WHERE {SCHEDULE_NAME} IS NOT NULL",
    "runs_of_workflow": f"runs (({WORKFLOW_KEY}), ({ID_KEY})) WHERE {WORKFLOW_KEY} IS NOT NULL",
    "workflows_by_time": "workflows (wake_at, run) WHERE wake_at IS NOT NULL",
    "dependencies_by_run": f"dependencies (({RUN_KEY}), status, ({PARENT_KEY}))",
    "unique_keys_by_run": f"unique_keys (({RUN_KEY}))",
    "receipts_by_run": "receipts (run)",
    "rate_marks_by_time": "rate_marks (until)",
    "schedules_by_key": f"schedules (({SCHEDULE_KEY}))",
    "schedules_by_time": "schedules (parked, next_at, job, name)",
    "schedules_by_job": "schedules (job, next_at, name)",
    "schedules_paused": "schedules (job, name) WHERE paused",
    "schedules_broken": "schedules (job, name) WHERE rule IS NULL",
}


def statements(types: Mapping[str, str], narrow: str = "") -> Iterator[str]:
    """The SQL for an empty store, given a database's names for the types and its option for narrow tables."""
    for name, columns in TABLES.items():
        yield f"CREATE TABLE {name} ({columns.format_map(types)}) {narrow if name in _NARROW else ''}"
    for name, definition in _INDEXES.items():
        yield f"CREATE INDEX {name} ON {definition}"
    yield "INSERT INTO run_counts_mark VALUES (0)"
    yield "INSERT INTO meta (idempotency_clock) VALUES (0)"


def keyless_tables() -> list[str]:
    return [name for name, columns in TABLES.items() if "PRIMARY KEY" not in columns]


def columns(table: str) -> dict[str, str]:
    """The name and type of each column."""
    return dict(re.findall(r"(\w+) \{(\w+)\}", TABLES[table]))


def check_format(label: str, found: int) -> None:
    if found > FORMAT:
        raise StoreError(
            f"The store {label} has format {found}, which is newer than this release's format {FORMAT}."
            " It was left untouched: upgrade sched-supervisor."
        )
