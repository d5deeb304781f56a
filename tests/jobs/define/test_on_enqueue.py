import asyncio
from contextvars import ContextVar

import pytest

from sched_jobs import InvalidRequest, context, job, on_enqueue
from sched_jobs.client.enqueue_hooks import hooks
from sched_jobs.define.registry import registry

user = ContextVar("user")


@pytest.fixture(autouse=True)
def _forget_hooks(monkeypatch):
    monkeypatch.setitem(registry._hooks, "enqueue", [])
    before = hooks[:]
    yield
    hooks[:] = before


@pytest.fixture
def show():
    return job(name="show")(lambda: context().meta)


def test_every_kind_of_enqueue_gets_what_the_hook_adds_at_the_time_of_the_call(sched, show):
    @on_enqueue
    def add_user(meta):
        meta["user"] = user.get()

    calls = {
        "one": show.enqueue,
        "many": lambda: show.enqueue_many([(), ()]),
        "async": lambda: asyncio.run(show.aenqueue()),
        "async many": lambda: asyncio.run(show.aenqueue_many([()])),
        "client": lambda: sched.client.enqueue("show"),
    }
    for name, call in calls.items():
        user.set(name)
        call()
    sched.drain()

    assert [run.result["user"] for run in sched.runs()] == ["one", "many", *[*calls][1:]]


def test_hooks_see_what_came_before_them_and_cannot_change_what_using_gave(sched, show):
    on_enqueue(lambda meta: meta.update(tenant="guessed", user="ann"))
    on_enqueue(lambda meta: meta.update(seen=f"{meta['user']} of {meta.pop('tenant')}"))

    run = show.using(meta={"tenant": "7"}).enqueue()

    assert run.result() == {"tenant": "7", "user": "ann", "seen": "ann of 7"}


def test_what_a_hook_adds_to_one_enqueue_does_not_stay_in_the_options(sched, show):
    names = iter("ab")
    on_enqueue(lambda meta: meta.update({next(names): "1"}))
    enqueuer = show.using(meta={"tenant": "7"})

    assert [sorted(enqueuer.enqueue().result()) for _ in range(2)] == [["a", "tenant"], ["b", "tenant"]]


@pytest.mark.parametrize(
    ("hook", "error", "text"),
    [
        (lambda meta: meta["tenant"], KeyError, "tenant"),
        (lambda meta: meta.update(user=7), ValueError, "hook .*lambda.* must map text to text"),
        (lambda meta: meta.update(user="x" * 3000), InvalidRequest, "the limit is 2,048"),
        (lambda meta: meta | {"user": "7"}, TypeError, "must change its dict in place"),
    ],
)
def test_a_hook_that_fails_fails_the_enqueue_and_makes_no_run(sched, show, hook, error, text):
    on_enqueue(hook)

    with pytest.raises(error, match=text):
        show.enqueue()
    assert sched.runs() == []


def test_a_hook_that_could_never_work_is_refused_where_it_is_defined():
    async def awaited(meta): ...

    def generator(meta):
        yield

    for hook, text in (
        (awaited, "plain def"),
        (generator, "plain def"),
        (lambda: 0, "one argument"),
        (7, "function"),
    ):
        with pytest.raises(TypeError, match=text):
            on_enqueue(hook)


def test_a_transport_can_leave_hooks_out(sched, show, monkeypatch):
    ours = on_enqueue(lambda meta: meta.update(ours="1"))
    on_enqueue(lambda meta: meta.update(theirs="1"))
    monkeypatch.setattr(sched.transport, "hooks", registry.view(lambda hook: hook is ours), raising=False)

    assert show.enqueue().result() == {"ours": "1"}
