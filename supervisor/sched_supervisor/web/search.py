"""A search lists, counts or groups the runs that match the filters in a page's address."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace as replace_field
from typing import NamedTuple

from msgspec.structs import replace
from starlette.requests import Request

from sched_protocol.failures import FailureGroups
from sched_protocol.records import RunInfo, RunState
from sched_protocol.requests import CountRuns, ListFailures, ListRuns, RunPage

from .queries import chunks, client_of, filters_of, gather_runs, selector_of
from .scans import Finding, scan

RUNS_A_PAGE = 50
_RESULT_SECONDS = 0.4
_COUNT_SECONDS = 0.05
"""A page waits this long for its results and for its counts. Its updates bring the rest."""
_MOST_GROUPS = 10_000


class Failures(NamedTuple):
    groups: FailureGroups
    cursor: int | None


class Search:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._client = client_of(request)
        self.filters = filters_of(request.query_params)
        self.selector = selector_of(request.query_params)
        # The selector would not do as a key, as its `since` moves with the clock.
        self._key = frozenset(pair for pair in self.filters.items() if pair[0] != "state")

    async def runs(self, before: int | None) -> Finding[RunPage]:
        key = "runs", self._key, self.selector.state, before
        walk = gather_runs(self._client, self.selector, RUNS_A_PAGE, before)
        found = await scan(self._request, key, walk, _RESULT_SECONDS)
        if found.is_kept:
            return replace_field(found, value=await self._updated(found.value, before))
        return found

    async def counts(self) -> Finding[Counter[RunState]]:
        """The matches in each state, whichever state the address names."""
        return await scan(self._request, ("counts", self._key), self._count(), _COUNT_SECONDS)

    async def failures(self) -> Finding[Failures]:
        return await scan(self._request, ("failures", self._key), self._group(), _RESULT_SECONDS)

    async def _updated(self, page: RunPage, before: int | None) -> RunPage:
        """Read again the runs that were found, and the newest stretch, where new matches come."""
        runs: dict[int, RunInfo] = {}
        for selector in self.selector, replace(self.selector, ids=tuple(run.id for run in page.runs)):
            chunk = await self._client.request(ListRuns(selector, before, RUNS_A_PAGE + 1))
            runs |= {run.id: run for run in chunk.runs if run.id >= (page.cursor or 0)}
        ids = sorted(runs, reverse=True)[:RUNS_A_PAGE]
        return RunPage([runs[run] for run in ids], ids[-1] if len(runs) > len(ids) else page.cursor)

    async def _count(self) -> AsyncIterator[Counter[RunState]]:
        counts = Counter[RunState]()
        async for chunk in chunks(self._client, CountRuns(replace(self.selector, state=None))):
            yield (counts := counts + Counter(chunk.states))

    async def _group(self) -> AsyncIterator[Failures]:
        groups = FailureGroups()
        known = set()
        async for chunk in chunks(self._client, ListFailures(replace(self.selector, state="failed"))):
            groups.add(chunk.groups)
            known |= {(group.job, group.error_group) for group in chunk.groups}
            yield Failures(groups, chunk.cursor)
            if len(known) >= _MOST_GROUPS:
                return
