"""Clients leave their requests in the table `questions`, and the leader writes each one's reply beside it."""

from sched_protocol.inbox.postgres import SCHEMA
from sched_protocol.limits import MESSAGE_BYTES, MIB

TABLE = f"{SCHEMA}.questions"
CHANNEL = "sched_questions"

BATCH_ROWS = 100
BATCH_BYTES = MIB
"""A round trip carries no more messages once it has this much."""

# A client asks again if its row is lost, so the table needs no WAL. That also keeps it out of publications.
CREATE = f"""CREATE UNLOGGED TABLE {TABLE} (
    id bytea PRIMARY KEY CHECK (length(id) = 16),
    request bytea NOT NULL CHECK (length(request) <= {MESSAGE_BYTES}),
    asked_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    taker bytea,
    reply bytea
)"""


def fitting(rows: str) -> str:
    """A query for the ids of as many of these rows as fit in a batch. Each has an `id` and a `size`."""
    return f"""SELECT id FROM (SELECT id, sum(size) OVER (ORDER BY id) - size AS ahead FROM ({rows}) AS sized)
        AS summed WHERE ahead < {BATCH_BYTES}"""
