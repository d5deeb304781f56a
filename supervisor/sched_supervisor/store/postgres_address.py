"""Where a PostgreSQL database is, and how to speak of it without its password."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ..core.ledger import StoreError

SILENCE = 8
"""After this many seconds without a sign of life, each end gives the other up."""

_DEFAULTS: dict[str, str | int] = {"connect_timeout": 2, "application_name": "sched-supervisor"}
_REQUIRED: dict[str, str | int] = {
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",  # a replica would grant the leader's lock a second time
    "keepalives": 1,
    "keepalives_idle": SILENCE // 2,
    "keepalives_interval": 1,
    "keepalives_count": SILENCE // 2,
    "tcp_user_timeout": SILENCE * 1000,
}
_OLDEST_VERSION = 14  # the first with idle_session_timeout
# libpq gives no code for a failure to connect.
_LASTING = re.compile("authentication|password|does not exist|pg_hba|permission denied|invalid|certificate")


class Address:
    def __init__(self, url: str) -> None:
        try:
            given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            given = None  # libpq's message would repeat the URL
        # An unescaped @ or / in a password spills the rest of it into the parts that follow.
        if given is None or "@" in given.get("host", "") + given.get("dbname", "") or not _has_port(given):
            raise StoreError(
                "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
                " with special characters escaped, such as %40 for @, %2F for / and %25 for %."
            )
        self.url = make_conninfo("", **_DEFAULTS | given | _REQUIRED)
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.label = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self) -> psycopg.Connection:
        try:
            connection = psycopg.connect(self.url, autocommit=True)
        except psycopg.Error as error:
            cause = first_line(error)
            raise StoreError(f"Cannot connect to {self.label}: {cause}", not _LASTING.search(cause)) from None
        version = connection.info.server_version // 10_000
        encoding = connection.info.parameter_status("server_encoding")
        if version < _OLDEST_VERSION or encoding not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise StoreError(
                f"{self.label} is PostgreSQL {version} with the encoding {encoding}."
                f" A store needs version {_OLDEST_VERSION} or later, and UTF8."
            )
        return connection


def first_line(error: Exception) -> str:
    """The lines after it give advice, or repeat the values of a row."""
    return " ".join(str(error).partition("\n")[0].split())


def _has_port(given: dict[str, str]) -> bool:
    return bool(re.fullmatch(r"[\d,]*", given.get("port", "")))
