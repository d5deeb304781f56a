"""Not run, but checked by mypy. Strict mode reports an ignore comment whose error does not occur."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, assert_type
from uuid import UUID, uuid4

from sched_jobs import (
    AsyncClient,
    AsyncRun,
    Client,
    Event,
    Job,
    Retry,
    Run,
    RunFailed,
    RunInfo,
    RunStatus,
    Workflow,
    context,
    every,
    job,
    workflow,
)
from sched_protocol.records import OutputChunk


@job
def bare(to: str, *, delay: int = 0) -> int:
    return delay


@job(every("1s"), retry=Retry(attempts=2), queue="mail")
def called(count: int = 1) -> list[str]:
    return []


@job
async def bare_async(url: str) -> bytes:
    return b""


@job(timeout="1m")
async def called_async(url: str) -> float:
    return 0.0


named: Job[[int], list[str]] = called


def blocking(client: Client) -> None:
    assert_type(bare("a"), int)
    assert_type(bare.enqueue("a", delay=1), Run[int])
    assert_type(bare.enqueue("a").result(timeout=1), int)
    assert_type(called.using(delay="5m").enqueue(count=2).result(), list[str])
    assert_type(called.enqueue_many([(1,), {"count": 2}]), list[Run[list[str]]])
    assert_type(bare_async.enqueue("a").result(), bytes)
    assert_type(called_async.using(after=[bare.enqueue("a"), 7]).enqueue("a").result(), float)
    assert_type(client.get(7).status(), RunStatus)
    assert_type(client.using(priority=1).enqueue("name", 1), Run[Any])
    assert_type(bare.find("key"), Run[int] | None)
    assert_type(client.find("name", 7), Run[Any] | None)
    assert_type(client.runs(state="failed", limit=5), list[RunInfo])
    assert_type(client.retry(job="name", dry_run=True), int)
    assert_type(client.logs(7), Iterator[OutputChunk])
    assert_type(next(client.events("channel")), Event)


async def awaiting(client: AsyncClient) -> None:
    assert_type(await bare_async("a"), bytes)
    assert_type(await called_async("a"), float)
    assert_type(await bare.aenqueue("a"), AsyncRun[int])
    assert_type(await (await called_async.aenqueue("a")).result(), float)
    assert_type(await bare.afind(7), AsyncRun[int] | None)
    assert_type(await client.find("name", 7), AsyncRun[Any] | None)
    assert_type(await client.runs(), list[RunInfo])
    assert_type(client.logs(7), AsyncIterator[OutputChunk])
    assert_type(await anext(client.events()), Event)


async def mistakes(client: Client) -> None:
    bare(1)  # type: ignore[arg-type]
    bare.enqueue(1)  # type: ignore[arg-type]
    bare.enqueue()  # type: ignore[call-arg]
    bare.enqueue("a", dealy=1)  # type: ignore[call-arg]
    bare.using(delay="1m").enqueue("a", delay="1m")  # type: ignore[arg-type]
    bare.using(priority="high")  # type: ignore[arg-type]
    bare.enqueue("a").result().upper()  # type: ignore[attr-defined]
    await called_async.aenqueue(1)  # type: ignore[arg-type]
    job(missed="never")  # type: ignore[call-overload]
    client.runs(state="done")  # type: ignore[arg-type]
    AsyncClient().pause()  # type: ignore[unused-coroutine]


@workflow
def child(order: int) -> list[str]:
    return called(order)


@workflow(every("1d"), retry=2)
def parent(order: int = 1) -> bytes:
    assert_type(bare("a", delay=1), int)
    assert_type(child(order), list[str])
    assert_type(child.using(unique=order).enqueue(order).result(timeout="3d"), list[str])
    assert_type([part.result() for part in bare.enqueue_many([("a",)])], list[int])
    assert_type(context().first(bare.enqueue("a"), bare.enqueue("b"), timeout=1).result(), int)
    assert_type(context().first(*called.enqueue_many([(1,)])), Run[list[str]])
    context().first(bare.enqueue("a"), called.enqueue()).cancel()
    assert_type(context().record(uuid4), UUID)
    assert_type(context().record(lambda: order / 2), float)
    assert_type(context().receive("packed", timeout="3d"), Any)
    context().sleep("1h")
    try:
        return bare_async.enqueue("a").result()
    except RunFailed as failure:
        assert_type(failure.raised(OSError), bool)
        raise


named_workflow: Workflow[[int], bytes] = parent


async def messages() -> None:
    assert_type(child.enqueue(1).send("packed", [1]), bool | None)
    assert_type(child.send(7, "packed"), bool | None)
    assert_type(await child.asend(7, "packed"), bool | None)
    assert_type(await (await parent.aenqueue()).send("packed"), bool | None)


@workflow(timeout="1m")
def mistaken() -> None:
    child("1")  # type: ignore[arg-type]
    child.enqueue()  # type: ignore[call-arg]
    parent.enqueue(ordre=1)  # type: ignore[call-arg]
    child(1).upper()  # type: ignore[attr-defined]
    bare_async("a")  # type: ignore[unused-coroutine]
    bare.send(7, "packed")  # type: ignore[attr-defined]
    context().record(uuid4())  # type: ignore[arg-type]
    context().first(bare("a"))  # type: ignore[type-var]
    context().sleep(None)  # type: ignore[arg-type]
    workflow(retry="often")  # type: ignore[call-overload]
