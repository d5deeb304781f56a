"""Format 2 has no redo log, counts the history's bytes, and does long changes a chunk at a time."""

_POSTGRES = [
    # These come first, as a publication forbids changing a table whose rows cannot be told apart.
    f"ALTER TABLE {table} REPLICA IDENTITY FULL"
    for table in ("leader", "tally", "rate_marks", "server_key")
]
_SQLITE = ["DROP TABLE redo"]

_TABLE_NAMES = {
    "census": "run_counts",
    "needs": "dependencies",
    "plans": "schedules",
    "receipts": "idempotency",
    "tally": "run_counts_mark",
}
_NAMES = [
    *(f"ALTER TABLE {old} RENAME TO {new}" for old, new in _TABLE_NAMES.items()),
    "ALTER TABLE idempotency RENAME COLUMN token TO request_id",
    "ALTER TABLE runs RENAME COLUMN niceness TO sort_priority",
    "UPDATE runs SET stage = 'dead' WHERE stage = 'undone' AND stage <> 'ready'",
    "UPDATE run_counts SET stage = 'dead' WHERE stage = 'undone'",
    # SQLite cannot rename an index.
    *(f"DROP INDEX plans_{name}" for name in ("by_key", "by_time", "by_job", "broken")),
    "CREATE INDEX schedules_by_key ON schedules ((job || name))",
    "CREATE INDEX schedules_by_time ON schedules (parked, next_at, job, name)",
    "CREATE INDEX schedules_by_job ON schedules (job, next_at, name)",
    "CREATE INDEX schedules_broken ON schedules (job, name) WHERE rule IS NULL",
]
_POSTGRES_NAMES = [
    "ALTER TABLE leader RENAME COLUMN seat TO location",
    *(f"ALTER INDEX IF EXISTS {old}_pkey RENAME TO {new}_pkey" for old, new in _TABLE_NAMES.items()),
]
_META = [
    "CREATE TABLE meta (fingerprint {text}, idempotency_clock {real} NOT NULL)",
    "INSERT INTO meta (idempotency_clock) SELECT coalesce(max(given_at), 0) FROM idempotency",
    """CREATE TABLE clock_steps (
        number {integer} PRIMARY KEY, seconds {real} NOT NULL, noticed_at {real} NOT NULL,
        runs_below {integer} NOT NULL, job {text}, name {text})""",
]

_POSTGRES_META = [
    "ALTER TABLE meta REPLICA IDENTITY FULL",
    # Format 1 made the inbox first, and a dump makes tables in the order of their names. So this is a copy.
    "UPDATE meta SET fingerprint = '' WHERE 'attempts'::regclass::oid < 'inbox'::regclass::oid",
]

_SIZES = [
    "CREATE TABLE sizes (run {integer} PRIMARY KEY, bytes {integer} NOT NULL)",
    """INSERT INTO sizes SELECT run, sum(bytes) FROM (
        SELECT run, length(call) AS bytes FROM calls
        UNION ALL SELECT run, length(chunk) FROM outputs
        UNION ALL SELECT run, coalesce(length(error), 0) + coalesce(length(traceback), 0) FROM attempts
    ) AS parts GROUP BY run""",
    "ALTER TABLE run_counts ADD COLUMN bytes {integer} NOT NULL DEFAULT 0",
    """UPDATE run_counts SET bytes = (
        SELECT coalesce(sum(
            coalesce(length(call), 0) + coalesce(length(result), 0)
            + coalesce((SELECT sizes.bytes FROM sizes WHERE run = id), 0)
        ), 0) FROM runs
        WHERE runs.stage = run_counts.stage AND runs.stage <> 'ready' AND runs.job = run_counts.job
        AND runs.queue = run_counts.queue AND id + 0 <= (SELECT counted_to FROM run_counts_mark)
    ) WHERE stage IN ('succeeded', 'failed', 'cancelled', 'skipped')""",
]

_DEPENDENCIES = [
    "DELETE FROM dependencies WHERE (SELECT stage FROM runs WHERE id = dependencies.run) = 'succeeded'",
    "ALTER TABLE dependencies ADD COLUMN status {integer} NOT NULL DEFAULT 1",
    """UPDATE dependencies SET status = CASE (SELECT stage FROM runs WHERE id = dependencies.parent)
        WHEN 'succeeded' THEN 0 WHEN 'skipped' THEN 3 WHEN 'cancelled' THEN 4 WHEN 'failed' THEN 5
        WHEN 'dead' THEN 7 ELSE 1 END""",
    "ALTER TABLE dependencies ADD COLUMN any_end {flag} NOT NULL DEFAULT FALSE",
    "DROP INDEX needs_by_run",
    "CREATE INDEX dependencies_by_run ON dependencies ((run + 0), status, (parent + 0))",
    # Only its error shows why a follower was cancelled. All but those that a parent still holds stay so.
    """UPDATE runs SET cancelling = TRUE WHERE id IN (SELECT run FROM dependencies)
        AND stage = 'cancelled' AND NOT (
        coalesce(error, '') LIKE 'it was to follow run %' AND error NOT LIKE '%was deleted'
        AND EXISTS (SELECT 1 FROM dependencies WHERE run + 0 = runs.id + 0 AND status > 1))""",
    "CREATE TABLE retired_followers (run {integer} PRIMARY KEY)",
    """CREATE TABLE cascades (
        parent {integer} PRIMARY KEY, status {integer} NOT NULL, last_run {integer} NOT NULL)""",
    # The next leader then marks the followers of failed runs as such, which keeps them from being pruned.
    "INSERT INTO cascades SELECT DISTINCT parent, status, 0 FROM dependencies WHERE status = 7",
]
_REASONS = [
    "ALTER TABLE runs ADD COLUMN reason {text}",
    """UPDATE runs SET reason = CASE
        WHEN error LIKE 'missed while the supervisor was down%' THEN 'missed_while_down'
        WHEN error LIKE 'missed while paused%' THEN 'missed_while_paused'
        WHEN error LIKE 'missed while%' THEN 'missed_while_stalled'
        WHEN error LIKE 'its time had passed%' THEN 'added_too_late'
        WHEN error LIKE 'run % had not finished%' THEN 'overlap'
        WHEN error LIKE 'the schedule was edited%' THEN 'schedule_edited'
        WHEN error LIKE 'the schedule was removed%' THEN 'schedule_removed'
        WHEN error LIKE 'the schedule has stopped%' THEN 'schedule_broken'
        WHEN error LIKE 'it was to follow%' OR error LIKE 'after=%' THEN 'parent_did_not_succeed'
        WHEN error = 'cancelled on request' THEN 'cancelled_on_request'
    END WHERE stage IN ('skipped', 'cancelled') AND stage <> 'ready'""",
]
_FAIRNESS = [
    "DROP INDEX runs_by_lane",
    "CREATE INDEX runs_by_lane ON runs (job, queue, limit_key, alone,"
    " (CASE WHEN waits > 0 THEN 2 WHEN schedule IS NULL OR backfill THEN 0 ELSE 1 END), sort_priority, id)"
    " WHERE stage = 'ready'",
    "ALTER TABLE rate_marks ADD COLUMN kind {text} NOT NULL DEFAULT 'job'",
]
_SCHEDULE_OPTIONS = [
    "ALTER TABLE schedules ADD COLUMN paused {flag} NOT NULL DEFAULT FALSE",
    "ALTER TABLE schedules ADD COLUMN options {bytes}",
    "ALTER TABLE schedules ADD COLUMN queue {text}",
    "ALTER TABLE schedules ADD COLUMN stalled {flag} NOT NULL DEFAULT FALSE",
    "CREATE INDEX schedules_paused ON schedules (job, name) WHERE paused",
]
_RECEIPTS = """CREATE TABLE receipts (
    request_id {bytes} PRIMARY KEY, first_run {integer} NOT NULL, last_run {integer} NOT NULL,
    run {integer} NOT NULL)"""
_RUNS = [
    "ALTER TABLE runs ADD COLUMN meta {bytes}",
    "ALTER TABLE runs ADD COLUMN expires_at {real}",
    "ALTER TABLE runs ADD COLUMN expires_in {real}",
    "ALTER TABLE runs ADD COLUMN backfill {flag} NOT NULL DEFAULT FALSE",
    "DROP INDEX runs_by_schedule",
    "CREATE INDEX runs_by_schedule ON runs (schedule, job, backfill, id)"
    " WHERE schedule IS NOT NULL AND finished_at IS NULL",
    "CREATE INDEX runs_by_expiry ON runs (expires_at, id)"
    " WHERE expires_at IS NOT NULL AND attempts = 0 AND finished_at IS NULL",
    "CREATE INDEX runs_of_limit_key ON runs ((nullif(limit_key, '')), (id + 0))"
    " WHERE nullif(limit_key, '') IS NOT NULL",
    "CREATE INDEX runs_of_schedule ON runs ((schedule || ''), (id + 0)) WHERE schedule || '' IS NOT NULL",
]


def _workflows(narrow: str) -> list[str]:
    return [
        "ALTER TABLE runs ADD COLUMN workflow {integer}",
        "ALTER TABLE runs ADD COLUMN is_workflow {flag} NOT NULL DEFAULT FALSE",
        "ALTER TABLE runs ADD COLUMN waits {integer} NOT NULL DEFAULT 0",
        "ALTER TABLE attempts ADD COLUMN error_types {text}",
        "CREATE INDEX runs_of_workflow ON runs ((workflow + 0), (id + 0)) WHERE workflow + 0 IS NOT NULL",
        """CREATE TABLE workflows (
            run {integer} PRIMARY KEY, entries {integer} NOT NULL, size {integer} NOT NULL,
            is_cancelling {flag} NOT NULL, began_at {real}, wake_at {real}, is_delay {flag} NOT NULL,
            wait {bytes}, tail {bytes} NOT NULL)""",
        "CREATE INDEX workflows_by_time ON workflows (wake_at, run) WHERE wake_at IS NOT NULL",
        """CREATE TABLE workflow_logs (
            run {integer}, start {integer}, chunk {bytes} NOT NULL, PRIMARY KEY (run, start))""",
        "CREATE TABLE watchers (run {integer}, workflow {integer}, PRIMARY KEY (run, workflow))" + narrow,
        """CREATE TABLE step_cancels (
            workflow {integer} PRIMARY KEY, below {integer} NOT NULL, is_forced {flag} NOT NULL)""",
    ]


def _monitoring(narrow: str) -> list[str]:
    return [
        "ALTER TABLE meta ADD COLUMN served_until {real}",
        "ALTER TABLE attempts ADD COLUMN due_at {real}",
        "ALTER TABLE schedules ADD COLUMN last_run {integer}",
        "ALTER TABLE schedules ADD COLUMN last_state {text}",
        "ALTER TABLE schedules ADD COLUMN last_ended_at {real}",
        """CREATE TABLE messages (
            run {integer}, number {integer}, name {text} NOT NULL, sent_at {real} NOT NULL,
            value {text} NOT NULL, PRIMARY KEY (run, number))""",
        """CREATE TABLE streaks (
            job {text}, kind {text}, schedule {text}, is_enqueued {flag}, since {real} NOT NULL,
            count {integer} NOT NULL, run {integer} NOT NULL, cause {text},
            PRIMARY KEY (job, kind, schedule, is_enqueued))""",
        """CREATE TABLE activity (
            step {integer}, start {integer}, succeeded {integer} NOT NULL, failed {integer} NOT NULL,
            ready {integer} NOT NULL, PRIMARY KEY (step, start))"""
        + narrow,
        "CREATE TABLE outages (ended_at {real} PRIMARY KEY, began_at {real} NOT NULL)",
        "CREATE TABLE notifier (id {integer} PRIMARY KEY, incidents {bytes} NOT NULL)",
    ]


_HEALTH = [
    # Without these, a monthly job that is failing would pass for well until its next slot.
    """CREATE TABLE ends (
        job {text}, name {text}, is_enqueued {flag}, run {integer}, succeeded_at {real},
        PRIMARY KEY (job, name, is_enqueued))""",
    """INSERT INTO ends SELECT job, coalesce(schedule, ''), schedule IS NULL, max(id),
        max(CASE WHEN stage = 'succeeded' THEN finished_at ELSE 0 END)
        FROM runs WHERE stage IN ('succeeded', 'failed', 'dead', 'cancelled') GROUP BY job, schedule""",
    """UPDATE schedules SET (last_run, last_state, last_ended_at) = (
        SELECT id, stage, finished_at FROM runs WHERE id = (
            SELECT run FROM ends
            WHERE ends.job = schedules.job AND ends.name = schedules.name AND NOT is_enqueued))""",
    """INSERT INTO streaks SELECT job, 'failing', coalesce(schedule, ''), schedule IS NULL,
        min(finished_at), count(*), max(id), NULL FROM runs
        WHERE stage IN ('failed', 'dead') AND stage <> 'ready' AND finished_at > (
            SELECT succeeded_at FROM ends WHERE ends.job = runs.job
            AND name = coalesce(schedule, '') AND is_enqueued = (schedule IS NULL))
        AND (schedule IS NULL OR EXISTS (
            SELECT 1 FROM schedules WHERE schedules.job = runs.job AND name = schedule))
        GROUP BY job, schedule""",
    # Format 1 took any success of a job for the end of its failures, so those stay ended.
    """DELETE FROM streaks WHERE is_enqueued AND (SELECT finished_at FROM runs WHERE id = streaks.run)
        < (SELECT max(succeeded_at) FROM ends WHERE ends.job = streaks.job)""",
    "UPDATE streaks SET cause = (SELECT substr(coalesce(error, ''), 1, 300) FROM runs WHERE id = run)",
    "DROP TABLE ends",
]


def _unique_keys(narrow: str) -> list[str]:
    """The table gets another primary key, which SQLite cannot alter."""
    return [
        "CREATE TABLE old_keys AS SELECT * FROM unique_keys",
        "DROP TABLE unique_keys",
        """CREATE TABLE unique_keys (
            job {text}, digest {bytes}, run {integer}, until {real} NOT NULL,
            name {text}, slack {real}, called_at {real},
            PRIMARY KEY (job, digest, run))"""
        + narrow,
        "INSERT INTO unique_keys (job, digest, run, until) SELECT job, digest, run, until FROM old_keys",
        "DROP TABLE old_keys",
        "CREATE INDEX unique_keys_by_run ON unique_keys ((run + 0))",
    ]


def statements(is_postgres: bool) -> list[str]:
    first = [*_SQLITE, *_NAMES, *_META]
    if is_postgres:
        first = [*_POSTGRES, *_NAMES, *_POSTGRES_NAMES, *_META, *_POSTGRES_META]
    first += _SCHEDULE_OPTIONS
    narrow = "" if is_postgres else " WITHOUT ROWID"
    receipts = [_RECEIPTS + narrow, "CREATE INDEX receipts_by_run ON receipts (run)"]
    runs = [*_RUNS, *_workflows(narrow), *_FAIRNESS, *_monitoring(narrow), *_HEALTH]
    return [*first, *_SIZES, *_DEPENDENCIES, *_REASONS, *receipts, *runs, *_unique_keys(narrow)]
