"""This table says which runs came of each enqueue whose client went on without an answer."""

from collections.abc import Collection

from sched_supervisor.store.database import Database, read_by_bytes


class ReceiptTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, request_ids: Collection[bytes]) -> dict[bytes, range]:
        query = "SELECT request_id, first_run, last_run FROM receipts WHERE request_id IN ?"
        rows = read_by_bytes(self._database, query, request_ids)
        return {request_id: range(first, last + 1) for request_id, first, last in rows}

    def add(self, request_id: bytes, runs: range) -> None:
        """Nothing is added if the runs have gone, as nothing would delete it."""
        self._database.write(
            "INSERT INTO receipts (request_id, first_run, last_run, run) SELECT ?, ?, ?, id FROM runs"
            " WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1 ON CONFLICT DO NOTHING",
            *(request_id, runs[0], runs[-1], runs[0], runs[-1]),
        )


def forget_runs(database: Database, deleted: Collection[int]) -> None:
    """A receipt stays for as long as any of its runs does."""
    left = "FROM runs WHERE id BETWEEN first_run AND last_run"
    database.write(f"DELETE FROM receipts WHERE run IN ? AND (SELECT max(id) {left}) IS NULL", deleted)
    database.write(f"UPDATE receipts SET run = (SELECT max(id) {left}) WHERE run IN ?", deleted)
