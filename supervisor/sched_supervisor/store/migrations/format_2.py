"""Format 2 has no redo log, counts the history's bytes, and does long changes a piece at a time."""

_POSTGRES = [
    # These come first, as a publication forbids changing a table whose rows cannot be told apart.
    f"ALTER TABLE {table} REPLICA IDENTITY FULL"
    for table in ("leader", "tally", "rate_marks", "server_key")
]
_SQLITE = ["DROP TABLE redo"]

_META = [
    "CREATE TABLE meta (fingerprint {text}, receipt_clock {real} NOT NULL)",
    "INSERT INTO meta (receipt_clock) SELECT coalesce(max(given_at), 0) FROM receipts",
    """CREATE TABLE setbacks (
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
    "ALTER TABLE census ADD COLUMN bytes {integer} NOT NULL DEFAULT 0",
    """UPDATE census SET bytes = (
        SELECT coalesce(sum(
            coalesce(length(call), 0) + coalesce(length(result), 0)
            + coalesce((SELECT sizes.bytes FROM sizes WHERE run = id), 0)
        ), 0) FROM runs
        WHERE runs.stage = census.stage AND runs.stage <> 'ready' AND runs.job = census.job
        AND runs.queue = census.queue AND id + 0 <= (SELECT counted_to FROM tally)
    ) WHERE stage IN ('succeeded', 'failed', 'cancelled', 'skipped')""",
]

_DEPENDENCIES = [
    "DELETE FROM needs WHERE (SELECT stage FROM runs WHERE id = needs.run) = 'succeeded'",
    "ALTER TABLE needs ADD COLUMN fate {integer} NOT NULL DEFAULT 1",
    """UPDATE needs SET fate = CASE (SELECT stage FROM runs WHERE id = needs.parent)
        WHEN 'succeeded' THEN 0 WHEN 'skipped' THEN 3 WHEN 'cancelled' THEN 4 WHEN 'failed' THEN 5
        WHEN 'undone' THEN 7 ELSE 1 END""",
    "DROP INDEX needs_by_run",
    "CREATE INDEX needs_by_run ON needs ((run + 0), fate, (parent + 0))",
    # Only its error tells why a follower was cancelled. All but those that a parent still holds stay so.
    """UPDATE runs SET cancelling = TRUE WHERE id IN (SELECT run FROM needs) AND stage = 'cancelled' AND NOT (
        coalesce(error, '') LIKE 'it was to follow run %' AND error NOT LIKE '%was deleted'
        AND EXISTS (SELECT 1 FROM needs WHERE run + 0 = runs.id + 0 AND fate > 1))""",
    "CREATE TABLE spent_needs (run {integer} PRIMARY KEY)",
    """CREATE TABLE cascades (
        parent {integer} PRIMARY KEY, fate {integer} NOT NULL, told_to {integer} NOT NULL)""",
    # The next leader then marks the followers of failed runs as such, which keeps them from being pruned.
    "INSERT INTO cascades SELECT DISTINCT parent, fate, 0 FROM needs WHERE fate = 7",
]


def statements(is_postgres: bool) -> list[str]:
    if is_postgres:
        return [*_POSTGRES, *_META, *_POSTGRES_META, *_SIZES, *_DEPENDENCIES]
    return [*_SQLITE, *_META, *_SIZES, *_DEPENDENCIES]
