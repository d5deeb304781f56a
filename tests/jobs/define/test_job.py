"""What `@job` makes of a function and its options, and what it refuses where it is written."""

import asyncio
import copy
import functools
import subprocess
import sys
from datetime import timedelta

import pytest

from sched_jobs import Limit, Retry, context, cron, every, job
from sched_jobs.define.registry import registry
from sched_protocol.jobs import JobSpec, Rate, RetryPolicy, SharedLimit


def greet(name, mark="!"):
    """Say hello.

    At length.
    """
    return f"hello {name}{mark}"


async def fetch(url):
    return url


def python(*arguments, cwd=None):
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("decorate", [job, job()], ids=["bare", "called"])
def test_a_job_is_still_its_function(decorate):
    made = decorate(greet)
    assert made("you", mark="?") == "hello you?"
    assert (made.__name__, made.__doc__, made.function) == ("greet", greet.__doc__, greet)
    assert (made.name, made.spec.summary) == (f"{__name__}.greet", "Say hello.")
    assert copy.deepcopy(made) is made
    assert registry.jobs()[-1] is made


def test_a_plain_call_of_an_async_job_is_awaited():
    assert asyncio.run(job(fetch)("here")) == "here"


def test_the_context_is_harmless_in_a_plain_call():
    @job
    def report():
        context().emit("channel", "event", {"a": 1})
        context().progress(1, 2)
        return context().run_id, context().attempt, context().cancelled.is_set()

    assert report() == (None, 1, False)


def test_options_reach_the_spec():
    made = job(
        every("30s"),
        name="sweep",
        aliases="clean",
        missed="all",
        overlap="queue",
        retry=Retry(4, backoff="2s", max_backoff=timedelta(minutes=1), on=[OSError, KeyError]),
        max_crashes=2,
        timeout="20m",
        stop_grace=0,
        queue="slow",
        priority=-3,
        concurrency=2,
        rate="100/m",
        limit=[Limit("api", rate="5/s"), Limit("disk", concurrency=1)],
    )(lambda: None)
    assert made.retry_on == (OSError, KeyError)
    assert made.spec == JobSpec(
        name="sweep",
        schedule=every(30),
        aliases=("clean",),
        missed="all",
        overlap="queue",
        retry=RetryPolicy(4, 2, 60),
        max_crashes=2,
        timeout=1200,
        stop_grace=0,
        queue="slow",
        priority=-3,
        concurrency=2,
        rate=Rate(100, 60),
        limits=(SharedLimit("api", rate=Rate(5, 1)), SharedLimit("disk", concurrency=1)),
        parameters=(),
    )


def test_a_bare_number_of_retries_counts_attempts():
    assert job(retry=5)(greet).spec.retry == RetryPolicy(attempts=5)


def test_a_default_never_contradicts_the_backoff_that_is_given():
    assert Retry(backoff="1h").policy == RetryPolicy(3, 3600, 3600)
    assert Retry(max_backoff="10ms").policy == RetryPolicy(3, 0.01, 0.01)


class Fetcher:
    async def __call__(self, url):
        return url


@pytest.mark.parametrize(
    ("function", "options", "sharing"),
    [
        (greet, {}, "sync"),
        (fetch, {}, "async"),
        (functools.partial(fetch, "here"), {}, "async"),
        (Fetcher(), {}, "async"),
        (greet, {"on_crash": "fail"}, "alone"),
        (fetch, {"on_crash": "fail"}, "alone"),
    ],
)
def test_how_a_job_shares_its_worker(function, options, sharing):
    assert job(name="it", **options)(function).spec.sharing == sharing


def test_one_function_can_be_many_jobs():
    first = job(name="first", retry=2)(greet)
    second = job(name="second")(first)
    assert (first.name, first.spec.retry.attempts) == ("first", 2)
    assert (second.name, second.spec.retry.attempts, second.function) == ("second", 1, greet)


def test_one_decorator_can_make_many_jobs():
    patient = job(retry=2)
    assert [patient(function).spec.retry.attempts for function in (greet, fetch)] == [2, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": ""}, "name must be text"),
        ({"name": "a\0b"}, "name cannot hold a NUL"),
        ({"aliases": [3]}, "each of aliases"),
        ({"name": "same", "aliases": ["same"]}, "former names"),
        ({"missed": "never"}, "missed must be one of 'latest', 'skip', 'all'"),
        ({"overlap": True}, "overlap must be one of"),
        ({"on_crash": "retry"}, "on_crash must be one of"),
        ({"retry": 0}, "retry.*whole number"),
        ({"retry": True}, "retry.*whole number"),
        ({"max_crashes": 0}, "max_crashes"),
        ({"timeout": 0}, "timeout must be longer than zero"),
        ({"timeout": "soon"}, "timeout must be seconds"),
        ({"queue": "q" * 501}, "queue must be text of 1 to 500"),
        ({"priority": 1.5}, "priority must be a whole number"),
        ({"priority": 2**31}, "priority must be a whole number"),
        ({"concurrency": 0}, "concurrency"),
        ({"limit": "api"}, "limit must be a Limit, such as"),
        ({"limit": [Limit("api", concurrency=1), Limit("api", concurrency=2)]}, "two different limits"),
        ({"rate": "fast"}, "rate must be a count"),
        ({"schedule": "30s"}, r"made by every\(\)"),
        ({"schedule": cron("* * * * *")}, "missing a required argument: 'name'.*passes no arguments"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_written(options, cause):
    with pytest.raises(ValueError, match=cause):
        job(**options)(greet)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [("api", {}, "needs a rate"), ("", {"rate": "1/s"}, "name"), ("api", {"concurrency": 0}, "concurrency")],
)
def test_a_bad_limit_is_refused_where_it_is_written(name, options, cause):
    with pytest.raises(ValueError, match=cause):
        Limit(name, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attempts": 0}, "attempts"),
        ({"backoff": -1}, "backoff cannot be negative"),
        ({"backoff": "1m", "max_backoff": "1s"}, "cannot be shorter"),
        ({"on": "OSError"}, "exception class"),
        ({"on": OSError()}, "exception class"),
    ],
)
def test_a_bad_retry_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Retry(**options)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(TypeError, match=r"no option 'retries'. Did you mean 'retry'"):
        job(retries=3)


def test_a_generator_cannot_be_a_job():
    def lines():
        yield "never run"

    with pytest.raises(TypeError, match="it yields"):
        job(lines)


def test_a_callable_without_a_name_must_be_given_one():
    with pytest.raises(ValueError, match="name="):
        job(functools.partial(greet, "you"))


def test_a_job_in_the_main_module_has_the_name_that_a_worker_gives_it(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/mail.py").write_text(
        "from sched_jobs import job\n@job\ndef send(): ...\nprint(send.name)"
    )
    assert python("shop/mail.py", cwd=tmp_path) == "mail.send\n"
    assert python("-m", "shop.mail", cwd=tmp_path) == "shop.mail.send\n"


def test_importing_and_defining_loads_nothing_heavy():
    loaded = python(
        "-c", "import sys, sched_jobs as s; s.job(s.every(5))(lambda: 1); print(*sys.modules)"
    ).split()
    heavy = {
        "zmq",
        "croniter",
        "asyncio",
        "logging",
        "click",
        "rich",
        "psutil",
        "django",
        "sqlite3",
        "socket",
    }
    assert heavy.isdisjoint(loaded)
