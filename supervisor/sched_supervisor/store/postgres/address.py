"""An address connects to a PostgreSQL database, and names it without its password."""

import re
from functools import partial
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo

from sched_protocol.text import quoted
from sched_supervisor.core.store import StoreError

from .pooler import is_shared

PEER_TIMEOUT = 8
"""After this many seconds without a sign of life, each end gives the other up."""

_DEFAULTS: dict[str, str | int] = {"connect_timeout": 2, "application_name": "sched-supervisor"}
_REQUIRED: dict[str, str | int] = {
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",  # A replica would grant the leader's lock a second time.
    "keepalives": 1,
    "keepalives_idle": PEER_TIMEOUT // 2,
    "keepalives_interval": 1,
    "keepalives_count": PEER_TIMEOUT // 2,
    "tcp_user_timeout": PEER_TIMEOUT * 1000,
}
_OLDEST_VERSION = 14  # It is the first with idle_session_timeout.
# libpq gives no code for a failure to connect.
_PERMANENT = re.compile(
    "authentication|password|does not exist|no such (database|user)|pg_hba|permission denied"
    "|invalid|certificate|could not match|bad value"
)
_QUOTED = re.compile("\".*?\"|'.*?'")


class Address:
    def __init__(self, url: str) -> None:
        given = _parameters(url)
        if given is None and (name := _unknown_parameter(url)):
            raise StoreError(f"The store's URL has the parameter {quoted(name)}, which libpq does not know.")
        # An unescaped @ or / in a password spills the rest of it into the parts that follow.
        if given is None or "@" in given.get("host", "") + given.get("dbname", "") or not _has_port(given):
            raise StoreError(
                "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
                " with special characters escaped, such as %40 for @, %2F for / and %25 for %."
                " Any parameters after a ? must be libpq's."
            )
        self.url = make_conninfo("", **_DEFAULTS | given | _REQUIRED)
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.label = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self) -> psycopg.Connection:
        """Connect to the first host that accepts. Nothing is set or locked on the connection yet."""
        try:
            hosts = conninfo_attempts(conninfo_to_dict(self.url))
        except psycopg.Error as error:
            raise self._failure([error]) from None
        errors: list[Exception] = []
        for host in hosts:  # Given all at once, psycopg would report only the last one's error.
            try:
                return self._connect(make_conninfo("", **host))
            except (psycopg.Error, TimeoutError) as error:
                errors.append(error)
        raise self._failure(errors)

    def _connect(self, conninfo: str) -> psycopg.Connection:
        connect = partial(psycopg.connect, conninfo, autocommit=True)
        connection = connect()
        try:
            self._check_server(connection.info)
            if is_shared(connection, connect, PEER_TIMEOUT):
                raise StoreError(
                    f"{self.label} is a pooler in transaction or statement mode, where a supervisor's lock"
                    " and settings would pass to other clients. Connect to PostgreSQL directly, or through"
                    " a pool in session mode."
                )
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_server(self, server: psycopg.ConnectionInfo) -> None:
        version = server.server_version // 10_000
        encoding = server.parameter_status("server_encoding")
        if version < _OLDEST_VERSION or encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(
                f"{self.label} is PostgreSQL {version} with the encoding {encoding}."
                f" A store needs version {_OLDEST_VERSION} or later, and UTF8."
            )

    def _failure(self, errors: list[Exception]) -> StoreError:
        causes = list(dict.fromkeys(map(first_line, errors)))
        # What is in quotes is the name of a host, a user or a database, and may hold any word.
        permanent = [cause for cause in causes if _PERMANENT.search(_QUOTED.sub("", cause))]
        cause = "; ".join(permanent or causes)
        return StoreError(f"Cannot connect to {self.label}: {cause}", transient=not permanent)


def lost(label: str, error: Exception) -> StoreError:
    return StoreError(f"Lost the connection to {label}: {first_line(error)}", transient=True)


def first_line(error: Exception) -> str:
    """The lines after it give advice, or repeat the values of a row."""
    return " ".join(str(error).partition("\n")[0].split())


def _parameters(url: str) -> dict[str, str] | None:
    try:
        return {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        return None  # libpq's message would repeat the URL.


def _unknown_parameter(url: str) -> str | None:
    """None also if the name could be a part of a password with an unescaped ? or &."""
    query = url.partition("?")[2]
    if "@" in query:
        return None
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    for pair in query.split("&"):
        name = unquote(pair.partition("=")[0])
        if "password" in name and name in known:
            return None
        if name not in known and _parameters(f"postgresql:///?{pair}") is None:  # libpq also takes ssl=true
            return name
    return None


def _has_port(given: dict[str, str]) -> bool:
    return bool(re.fullmatch(r"[\d,]*", given.get("port", "")))
