"""A server is a PostgreSQL database as a URL names it. Nothing that is said of it shows the password."""

import re
from collections.abc import Callable
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo

from sched_protocol.text import quoted

PEER_TIMEOUT = 8
"""After this many seconds without a sign of life, each end gives the other up."""

_CONNECT_TIMEOUT = 2
_REQUIRED: dict[str, str | int] = {
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",  # A replica would grant the leader's lock a second time.
    "keepalives": 1,
    "keepalives_idle": PEER_TIMEOUT // 2,
    "keepalives_interval": 1,
    "keepalives_count": PEER_TIMEOUT // 2,
    "tcp_user_timeout": PEER_TIMEOUT * 1000,
}
# libpq gives no code for a failure to connect.
_REFUSAL = re.compile("authentication|password|no such user|pg_hba|permission denied")
_PERMANENT = re.compile(
    f"{_REFUSAL.pattern}|does not exist|no such database|invalid|certificate|could not match|bad value"
)
_QUOTED = re.compile("\".*?\"|'.*?'")


class CannotConnect(Exception):
    def __init__(self, errors: list[Exception]) -> None:
        causes = list(dict.fromkeys(map(first_line, errors)))
        permanent = [cause for cause in causes if _says(cause, _PERMANENT)]
        super().__init__("; ".join(permanent or causes))
        self.is_permanent = bool(permanent)
        self.is_refusal = any(_says(cause, _REFUSAL) for cause in permanent)
        """Whether the server turned the role away."""


def _connect(conninfo: str) -> psycopg.Connection:
    return psycopg.connect(conninfo, autocommit=True)


class Server:
    def __init__(self, url: str, application: str) -> None:
        """Raises ValueError."""
        given = _parameters(url)
        if given is None and (name := _unknown_parameter(url)):
            raise ValueError(f"The store's URL has the parameter {quoted(name)}, which libpq does not know.")
        # An unescaped @ or / in a password spills the rest of it into the parts that follow.
        if given is None or "@" in given.get("host", "") + given.get("dbname", "") or not _has_port(given):
            raise ValueError(
                "The store's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
                " with special characters escaped, such as %40 for @, %2F for / and %25 for %."
                " Any parameters after a ? must be libpq's."
            )
        defaults: dict[str, str | int] = {
            "connect_timeout": _CONNECT_TIMEOUT,
            "application_name": application,
        }
        self.conninfo = make_conninfo("", **defaults | given | _REQUIRED)
        user = f"{given['user']}@" if "user" in given else ""
        port = f":{given['port']}" if "port" in given else ""
        self.label = f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self, to_host: Callable[[str], psycopg.Connection] = _connect) -> psycopg.Connection:
        """Connect to the first host that accepts. Raises CannotConnect."""
        try:
            hosts = conninfo_attempts(conninfo_to_dict(self.conninfo))
        except psycopg.Error as error:
            raise CannotConnect([error]) from None
        errors: list[Exception] = []
        for host in hosts:  # Given all at once, psycopg would report only the last one's error.
            try:
                return to_host(make_conninfo("", **host))
            except (psycopg.Error, TimeoutError) as error:
                errors.append(error)
        raise CannotConnect(errors)


def first_line(error: Exception) -> str:
    """The lines after it give advice, or repeat the values of a row."""
    return " ".join(str(error).partition("\n")[0].split())


def _says(cause: str, words: re.Pattern[str]) -> bool:
    """What is in quotes is the name of a host, a user or a database, and may hold any word."""
    return bool(words.search(_QUOTED.sub("", cause)))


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
