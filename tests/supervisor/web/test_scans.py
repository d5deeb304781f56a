"""When a scan goes on, rests, and is repeated."""

import asyncio
from types import SimpleNamespace

import pytest

from sched_protocol.errors import Unreachable
from sched_protocol.requests import CHUNK, RunPage
from sched_supervisor.web import scans, steps
from tests.supervisor.web.test_steps import step

LOAD = SimpleNamespace(headers={})
UPDATE = SimpleNamespace(headers={"x-refresh": "1"})


class History:
    """Each walk counts the chunks that a test hands it, and takes a second of a virtual clock for each."""

    def __init__(self):
        self.now = 0.0
        self.walks = 0
        self._chunks = asyncio.Queue()

    def clock(self):
        return self.now

    async def ask(self, request):
        finding = await scans.scan(request, "key", self._walk(), 0)
        return finding.value, finding.is_done

    async def hand(self, *chunks):
        for chunk in chunks:
            self._chunks.put_nowait(chunk)
        for _ in range(10):
            await asyncio.sleep(0)

    async def _walk(self):
        self.walks += 1
        yield (count := 0)
        while chunk := await self._chunks.get():
            if isinstance(chunk, Exception):
                raise chunk
            self.now += 1
            yield (count := count + chunk)


@pytest.fixture
def history(monkeypatch):
    history = History()
    monkeypatch.setattr(scans, "time", SimpleNamespace(time=history.clock, monotonic=history.clock))
    yield history
    scans.forget()


def test_a_scan_answers_at_once_goes_on_by_itself_and_is_repeated_only_after_a_rest(history):
    async def story():
        assert await history.ask(LOAD) == (0, False)
        await history.hand(5)
        assert await history.ask(UPDATE) == (5, False)
        await history.hand(5, None)
        history.now += 19
        assert (await history.ask(UPDATE), history.walks) == ((10, True), 1)
        history.now += 2
        assert (await history.ask(UPDATE), history.walks) == ((10, True), 2)
        await history.hand(3, None)
        assert await history.ask(UPDATE) == (3, True)
        scans.forget()
        assert await history.ask(UPDATE) == (0, False)

    asyncio.run(story())


def test_a_scan_rests_while_no_page_asks_for_it(history):
    async def story():
        await history.ask(LOAD)
        await history.hand(*[1] * 15, None)
        assert await history.ask(UPDATE) == (10, False)
        await history.hand()
        assert (await history.ask(UPDATE), history.walks) == ((15, True), 1)

    asyncio.run(story())


def test_a_scan_that_breaks_off_is_not_taken_for_whole(history):
    async def story():
        await history.ask(LOAD)
        await history.hand(5, Unreachable("gone"))
        with pytest.raises(Unreachable):
            await history.ask(UPDATE)
        assert (await history.ask(UPDATE), history.walks) == ((0, False), 2)

    asyncio.run(story())


def test_a_scan_that_began_before_a_change_is_not_kept(history):
    async def overtaken():
        scans.forget()
        yield 7

    async def story():
        await scans.scan(LOAD, "key", overtaken(), 0)
        assert await history.ask(UPDATE) == (0, False)

    asyncio.run(story())


def test_a_large_workflows_steps_are_read_again_as_soon_as_it_has_moved_on(history):
    stored = []

    async def list_runs(request):
        history.now += 1
        return RunPage(stored[::-1], None)

    async def count(run=1, finished=False, awaited_message=None):
        stored.append(step(len(stored), 0, 0, 1))
        update = SimpleNamespace(
            **vars(UPDATE), state=SimpleNamespace(client=SimpleNamespace(request=list_runs))
        )
        status = SimpleNamespace(
            id=run, finished=finished, awaited_message=awaited_message, steps=stored * (CHUNK + 1)
        )
        return (await steps.read(update, status)).value["part"].states.total()

    async def story():
        assert [await count(), await count()] == [1, 1]
        assert [await count(awaited_message="go"), await count(finished=True), await count(run=2)] == [
            3,
            4,
            5,
        ]

    asyncio.run(story())
