"""This table says which runs came of each enqueue whose client went on without an answer."""

from collections.abc import Collection

from sched_supervisor.store.database import Database, read_by_bytes


class ReceiptTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, request_ids: Collection[bytes]) -> dict[bytes, range]:
        query = "SELECT request_id, first_run, run FROM receipts WHERE request_id IN ?"
        rows = read_by_bytes(self._database, query, request_ids)
        return {request_id: range(first, last + 1) for request_id, first, last in rows}

    def add(self, request_id: bytes, runs: range) -> None:
        sql = "INSERT INTO receipts (request_id, first_run, run) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self._database.write(sql, request_id, runs[0], runs[-1])
