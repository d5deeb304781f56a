"""When a scan goes on, rests, and is repeated."""

import asyncio
from types import SimpleNamespace

import pytest

from sched_protocol.errors import Unreachable
from sched_supervisor.web import scans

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
    async def steps():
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

    asyncio.run(steps())


def test_a_scan_rests_while_no_page_asks_for_it(history):
    async def steps():
        await history.ask(LOAD)
        await history.hand(*[1] * 15, None)
        assert await history.ask(UPDATE) == (10, False)
        await history.hand()
        assert (await history.ask(UPDATE), history.walks) == ((15, True), 1)

    asyncio.run(steps())


def test_a_scan_that_breaks_off_is_not_taken_for_whole(history):
    async def steps():
        await history.ask(LOAD)
        await history.hand(5, Unreachable("gone"))
        with pytest.raises(Unreachable):
            await history.ask(UPDATE)
        assert (await history.ask(UPDATE), history.walks) == ((0, False), 2)

    asyncio.run(steps())
