"""A PostgreSQL store's inbox is a table, to which applications add rows inside their own transactions."""

SCHEMA = "sched"
CHANNEL = "sched_inbox"
LOCK_NAMESPACE = int.from_bytes(b"schd")
"""This is the first key of all our advisory locks."""

CREATE_INBOX = f"""DO $$ BEGIN
    -- Even with IF NOT EXISTS, CREATE SCHEMA needs a right that the schema's owner may lack.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{SCHEMA}') THEN CREATE SCHEMA {SCHEMA}; END IF;
    CREATE TABLE IF NOT EXISTS {SCHEMA}.inbox (token bytea PRIMARY KEY, request bytea NOT NULL, refusal text);
END $$"""

STORE_NAME = f"current_database() || ' ' || to_regclass('{SCHEMA}.inbox')::oid"
"""This expression tells a store from others, and from copies of it."""
FIND_STORE = f"SELECT CASE WHEN to_regclass('{SCHEMA}.leader') IS NOT NULL THEN {STORE_NAME} END"
"""It gives NULL in a database that no supervisor has used."""

PUT = f"""WITH put AS (INSERT INTO {SCHEMA}.inbox (token, request) VALUES (%s, %s) ON CONFLICT DO NOTHING)
    SELECT pg_notify('{CHANNEL}', '')"""
