"""These helpers read a request's parameters, and fetch listings that come in chunks."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from math import ceil
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec.inspect import type_info
from msgspec.structs import replace
from starlette.requests import Request

from sched_jobs import AsyncClient
from sched_protocol.durations import seconds
from sched_protocol.errors import InvalidRequest, Unreachable
from sched_protocol.jobs import Id
from sched_protocol.records import RunInfo, Status
from sched_protocol.requests import FailurePage, ListRuns, RunCount, RunPage, Selector
from sched_protocol.requests import Request as Question
from sched_protocol.text import quoted
from sched_supervisor.outlook import Outlooks

T = TypeVar("T")
Chunk = TypeVar("Chunk", RunPage, RunCount, FailurePage)

FILTERS = (
    "state",
    "job",
    "queue",
    "since",
    "limit_key",
    "schedule",
    "parent",
    "search",
    "error_group",
    "waiting",
)
_FILTER_TYPES = {field.name: field.type for field in msgspec.structs.fields(Selector)}
SEARCH_SECONDS = 1.0


class Listing(NamedTuple, Generic[T]):
    """This is one numbered page of a list."""

    items: Sequence[T]
    total: int
    number: int
    last: int


def client_of(request: Request) -> AsyncClient:
    client: AsyncClient = request.state.client
    return client


async def leader_status(client: AsyncClient) -> Status:
    """A standby relays listings, but its status is its own, and would give them wrong totals."""
    if (status := await client.status()).standby:
        raise Unreachable(f"This supervisor is standing by. {status.standby}")
    return status


async def fetch_outlooks(client: AsyncClient) -> Outlooks:
    return Outlooks(await leader_status(client), await client.queues())


def checked(value: object, kind: Any, field: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        raise InvalidRequest(f"{field} must be {_expected(type_info(kind))}, not {quoted(value)}") from None


def _expected(kind: msgspec.inspect.Type) -> str:
    match kind:
        case msgspec.inspect.IntType(ge=least):
            return f"a whole number from {least or 0} on, of at most 18 digits"
        case msgspec.inspect.StrType(min_length=shortest, max_length=longest) if longest:
            return f"text of {shortest or 0} to {longest} characters, without NUL"
        case msgspec.inspect.LiteralType(values=values):
            return f"one of {', '.join(sorted(map(str, values)))}"
        case msgspec.inspect.UnionType(types=(part, *_)) | msgspec.inspect.ListType(item_type=part):
            return _expected(part)
    return "as the dashboard's own links have it"


def run_id(text: str, field: str = "the run's id") -> int:
    return int(checked(text.strip().removeprefix("#"), Id, field))


def choice(request: Request, field: str, options: Mapping[str, T], default: str) -> tuple[str, T]:
    name = request.query_params.get(field) or default
    if name not in options:
        raise InvalidRequest(f"{field} must be one of {', '.join(options)}, not {quoted(name)}")
    return name, options[name]


def page_of(request: Request, items: Sequence[T], size: int) -> Listing[T]:
    last = max(ceil(len(items) / size), 1)
    asked = checked(request.query_params.get("page", "1"), Annotated[int, msgspec.Meta(ge=1)], "page")
    number = min(asked, last)
    return Listing(items[(number - 1) * size : number * size], len(items), number, last)


def filters_of(query: Mapping[str, str]) -> dict[str, Any]:
    """The filters that are set, as `url` and the client take them. An empty `schedule` is the code's."""
    given: dict[str, Any] = {name: query[name] for name in FILTERS if query.get(name, "").strip()}
    if "parent" in given:
        given["parent"] = run_id(given["parent"], "parent")
    return given | ({"schedule": query["schedule"]} if "schedule" in query else {})


def selector_of(query: Mapping[str, str]) -> Selector:
    fields = filters_of(query)
    if "search" in fields:
        fields["search"] = fields["search"].strip()
    if "since" in fields:
        try:
            fields["since"] = max(time.time() - seconds(query["since"], "since"), 0.0)
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
    return Selector(**{name: checked(value, _FILTER_TYPES[name], name) for name, value in fields.items()})


async def chunks(client: AsyncClient, request: Question[Chunk]) -> AsyncIterator[Chunk]:
    """The answers to a request that goes back through the history, until its end."""
    while True:
        yield (chunk := await client.request(request))
        if chunk.cursor is None:
            return
        request = replace(request, before=chunk.cursor)


async def gather_runs(
    client: AsyncClient, selector: Selector, limit: int, before: int | None
) -> AsyncIterator[RunPage]:
    """After each chunk, this yields all the matches so far, newest first."""
    runs: list[RunInfo] = []
    while True:
        chunk = await client.request(ListRuns(selector, before, limit - len(runs)))
        runs, before = runs + chunk.runs, chunk.cursor
        yield RunPage(runs, before)
        if before is None or len(runs) >= limit:
            return


async def find_runs(
    client: AsyncClient, selector: Selector, limit: int, before: int | None = None
) -> RunPage:
    """The newest matches. A search for something rare stops after a second, with a cursor to go on from."""
    deadline = time.monotonic() + SEARCH_SECONDS
    async for found in gather_runs(client, selector, limit, before):
        if time.monotonic() > deadline:
            return found
    return found
