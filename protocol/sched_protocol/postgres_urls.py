"""A PostgreSQL URL names a store to its supervisors and to its clients, in libpq's form or SQLAlchemy's."""

import re

_URL = re.compile(r"\s*postgres(?:ql)?(?:\+(\w+))?://(.*?)\s*", re.IGNORECASE | re.DOTALL)
_MISWRITTEN = re.compile(
    r"""(^|[\s/:"'])(postgres(ql)?(\+\w+)?:|(host|dbname|password)\s*=)""", re.IGNORECASE
)
_ASYNCPG_ONLY = ("prepared_statement_cache_size=", "async_fallback=")


def postgres_url(location: str) -> str | None:
    """The URL as libpq takes it, if this names a PostgreSQL database."""
    if not (url := _URL.fullmatch(location)):
        return None
    driver, rest = url.groups()
    if driver == "asyncpg" and "?" in rest:
        rest, _, query = rest.partition("?")
        pairs = [pair for pair in query.split("&") if not pair.startswith(_ASYNCPG_ONLY)]
        rest += "?" + "&".join(re.sub("^ssl=(?!true$)", "sslmode=", pair) for pair in pairs)
    return f"postgresql://{rest}"


def refuse_if_miswritten(location: str) -> None:
    """Raise ValueError for a failed attempt at such a URL. Taken for a path, it would show its password."""
    if _MISWRITTEN.search(location) and not postgres_url(location):
        raise ValueError("Name a PostgreSQL store by a URL: postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
