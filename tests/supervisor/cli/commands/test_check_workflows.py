"""`sched check` replays the workflows of one live supervisor against edits of their code."""

import json
import textwrap
from contextlib import closing

import pytest

from sched_protocol.limits import MIB
from sched_protocol.requests import CHUNK, ReadWorkflowLogs
from tests.harness import TIMEOUT, Supervisor, wait_until

OLD = textwrap.dedent("""
    import logging, os, time
    from dataclasses import dataclass
    from uuid import uuid4
    from sched_jobs import Cancelled, Client, Retry, context, job, on_enqueue, workflow

    @dataclass
    class Payment:
        number: int

    @dataclass
    class Token:
        text: str

    def token() -> Token:
        open("effects", "a").write("token\\n")
        return Token(*["a"])

    @job
    def charge(order, currency=None) -> Payment:
        return Payment(order)

    @job
    def audit(value=None): ...

    @job(queue="nobody")
    def stuck(value=None): ...

    @job
    def broken():
        raise ValueError("no")

    @workflow(timeout="1m")
    def fulfil(order):
        print("noise")
        logging.warning("noise")
        os.write(1, b"noise")
        # first
        context().record(token)
        charge(order)
        # second
        return context().receive("packed")

    @workflow
    def napper():
        audit(1)
        context().sleep(0.001)
        audit(2)
        context().sleep("3d")

    @workflow
    def stepper():
        one, two = stuck.enqueue(1), stuck.enqueue(2)
        return one.result(), two.result()

    @workflow
    def fanner():
        return [part.result() for part in [*audit.enqueue_many([()] * 20), *stuck.enqueue_many([()] * 20)]]

    @workflow
    def tidy():
        try:
            context().receive("never")
        except Cancelled:
            stuck("clean-up")
            raise

    @workflow(retry=Retry(2, backoff="1h"))
    def retrier(by_step):
        audit()
        if by_step:
            broken()
        raise ValueError("not yet")

    @workflow
    def woken(fails):
        context().receive("go")
        if fails:
            raise ValueError("as it should")
        audit(context().record(token))

    @workflow
    def many(number):
        if not number: context().sleep(0)
        context().receive(f"go-{number}")
""")
MANY = CHUNK + 20


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with closing(Supervisor(tmp_path_factory.mktemp("check"))) as supervisor:
        client = supervisor.serve(OLD).client
        client.pause(queue="nobody")
        client.enqueue_many("jobs.fulfil", [(order,) for order in range(7, 12)])
        for name in "napper", "stepper", "fanner":
            client.enqueue(f"jobs.{name}")
        tidy, revived = client.enqueue_many("jobs.tidy", [(), ()])
        retriers = client.enqueue_many("jobs.retrier", [(True,), (False,)])
        woken = client.enqueue_many("jobs.woken", [(True,), (False,)])
        client.enqueue_many("jobs.many", [(number,) for number in range(MANY)])
        wait_until(
            lambda: all("message" in (run.status().waits_for or "") for run in [tidy, revived, *woken])
        )
        client.cancel(tidy, revived)
        wait_until(lambda: all(run.status().steps for run in (tidy, revived)))
        client.pause("jobs.tidy")
        revived.cancel()
        client.get(revived.status().steps[0]).wait(TIMEOUT)
        revived.retry()
        client.pause("jobs.woken")
        for run in woken:
            run.send("go")
        wait_until(lambda: all(run.status().error for run in retriers))

        def is_settled():
            queues = {queue.name: queue for queue in client.queues()}
            default = queues["default"]
            naps = [run.wakes_at for run in client.runs(job="jobs.napper")]
            is_idle = (default.ready, default.running, queues["nobody"].ready) == (3, 0, 23)
            return is_idle and naps[0] and (naps[0] - tidy.status().enqueued_at).days >= 2

        wait_until(is_settled)
        yield supervisor


def check(shop, *edits, flags=()):
    """Returns the process, and the findings of each level. It makes sure that nothing was applied."""
    source = OLD
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    shop.write("jobs.py", source)
    before = shop.client.runs(limit=1), shop.lines("effects")
    done = shop.sched("check", "jobs", "--json", *flags, check=False)
    assert (shop.client.runs(limit=1), shop.lines("effects")) == before
    assert "noise" not in done.stdout + done.stderr
    findings = {}
    for record in json.loads(done.stdout):
        for finding in record["workflows"]:
            findings.setdefault(finding["level"], []).append(finding)
    assert done.returncode == ("breaks" in findings), done.stderr
    return done, findings


def test_the_code_that_made_the_runs_has_no_finding_in_any_state(shop):
    done, findings = check(shop)
    assert findings == {}
    assert f"Checked {MANY + 14} of {MANY + 14} unfinished workflows" in done.stderr


@pytest.mark.parametrize(
    "edits",
    [
        ("# first", "audit(order)"),
        ("# first", "audit.enqueue(order).wait()"),
        ("# first", "if audit(order): return"),
        ("# first", "if audit(order) is not None: return"),
        ("# first", "stuck(audit(order))"),
        ("# first", "context().record(lambda: open('effects', 'a').write('new'))"),
        ("# first", "str(context().record(uuid4))"),
        ("# first", "Client().pause()"),
        ("# first", "while True: audit()"),
        ("one.result(), two.result()", "two.result(), one.result()"),
        ('sleep("3d")', 'sleep("4d")'),
        ('timeout="1m")\ndef fulfil', 'aliases="jobs.fulfil")\ndef deliver'),
    ],
    ids=lambda edits: edits[1],
)
def test_a_harmless_change_raises_no_alarm(shop, edits):
    assert check(shop, *edits)[1] == {}
    assert not shop.client.status().paused


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        (
            ("    charge(order)", "    charge(order, 'eur')"),
            "calls jobs.charge(7, 'eur'), and no longer jobs.charge(7)",
        ),
        (("# first", "audit()", "    charge(order)", "    charge(-order)"), "calls jobs.charge(-7), and no"),
        (("record(token)\n", "record(uuid4)\n"), "calls record('uuid4'), and no longer record('token')"),
        (("charge(order", "bill(order"), "would run jobs.bill(7) after jobs.charge(7), run"),
        (("# second", "{}[order]"), "it would raise KeyError at jobs.py:41: 7"),
        (("# second", "raise SystemExit(3)"), "it would raise SystemExit at jobs.py:41: 3"),
        (("number: int", "number: int\n    bank: str"), "no longer fits what jobs.charge returned"),
        (
            (
                "number: int",
                "code: int",
                "    charge(order)",
                "    try: charge(order)\n    except Exception: pass",
            ),
            "no longer fits what jobs.charge returned",
        ),
        (("text: str", "text: str\n    scope: str"), "no longer fits what record('token') gave"),
        (("def fulfil", "def deliver"), "this code lacks the workflow"),
        (('@workflow(timeout="1m")', "@job"), "is now a @job"),
        (
            ('"packed"', '"boxed"'),
            "only the message 'packed' wakes it, and this code would wait for the message 'boxed'",
        ),
        (('context().receive("packed")', "audit()"), "stranded, as only the message 'packed' wakes it"),
        (("# second", "context().sleep(5)"), "this code would sleep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_runs_that_would_break_are_named_under_their_cause(shop, edits, cause):
    done, findings = check(shop, *edits)
    [finding] = findings["breaks"]
    assert (finding["job"], finding["runs"]) == ("jobs.fulfil", [1, 2, 3, 4, 5])
    assert cause in finding["cause"]
    assert f"5 runs of jobs.fulfil (1, 2, 3, 4, 5): as in run 1, {finding['cause']}" in done.stderr


def test_other_waits_than_the_stored_ones_are_found_on_every_page(shop):
    edits = 'sleep("3d")', "sleep(1)\n    stuck()", "    audit(2)\n", "    audit(2)\n    charge(1)\n"
    edits += (
        "    one, two =",
        "    context().receive('ok')\n    one, two =",
        '"go"',
        '"start"',
        "go-",
        "start-",
    )
    found = {each["job"]: each for each in check(shop, *edits)[1]["breaks"]}
    assert found.keys() == {"jobs.napper", "jobs.stepper", "jobs.woken", "jobs.many"}
    assert "it would sleep again" in found["jobs.napper"]["cause"]
    assert "it would wait for the message 'ok' after run" in found["jobs.stepper"]["cause"]
    assert "it would wait for the message 'start'" in found["jobs.woken"]["cause"]
    assert len(found["jobs.many"]["runs"]) == MANY


def test_a_run_that_is_in_no_wait_breaks_if_it_raises_sooner_than_before(shop):
    edits = "(by_step):", "(by_step):\n    1 / 0", "(fails):", "(fails):\n    1 / 0"
    found = {each["job"]: len(each["runs"]) for each in check(shop, *edits)[1]["breaks"]}
    assert found == {"jobs.retrier": 2, "jobs.woken": 2}


def test_calls_that_are_no_longer_made_are_a_warning(shop):
    done, findings = check(shop, "    charge(order)\n", "", "context().sleep(0)", "pass")
    assert findings.keys() == {"warning"}
    assert "it no longer calls jobs.charge(7), run " in done.stderr
    assert any("it no longer has a sleep" in each["cause"] for each in findings["warning"])


def test_a_removed_sleep_that_could_not_be_taken_for_a_later_one_is_no_finding(shop):
    assert check(shop, "    context().sleep(0.001)\n", "")[1] == {}


def test_a_new_record_whose_value_hides_an_old_one_is_a_warning(shop):
    [finding] = check(shop, "    context().record(token)", "    context().record(uuid4).hex")[1]["warning"]
    assert (
        "it may get a new value, as it now calls record('uuid4') before record('token')" in finding["cause"]
    )


def test_replays_that_hang_or_exit_are_named_and_the_check_goes_on(shop):
    trouble = "time.sleep(600) if order == 7 else os._exit(9)"
    done, findings = check(shop, "# first", trouble, '"1m"', '"1s"', "go-", "start-")
    causes = {tuple(each["runs"][:3]): each["cause"] for each in findings["breaks"] + findings["skipped"]}
    assert "hangs" in causes[1,]
    assert "exit code 9" in causes[2, 3]
    assert "2 runs of jobs.fulfil (4, 5): 3 of its replays have hung or exited" in done.stderr
    assert f"{MANY} runs of jobs.many" in done.stderr


def test_code_for_other_queues_need_not_have_the_workflow(shop):
    findings = check(shop, "def fulfil", "def deliver", flags=["--queues", "mail"])[1]
    assert findings.keys() == {"skipped"}


def test_long_logs_and_calls_are_read_from_postgresql_in_several_pages(supervisor, postgres_url):
    client = supervisor.serve(OLD, "--store", postgres_url, workers=1).client
    runs = client.enqueue_many("jobs.stepper", [()]) + client.enqueue_many("jobs.woken", [("x" * 3000,)] * 4)
    wait_until(lambda: all(run.status().waits_for for run in runs[1:]))
    runs[0].result(TIMEOUT)
    for run in runs[1:]:
        run.send("other", bytes(MIB // 2))
    assert len(client.request(ReadWorkflowLogs()).runs) == 2
    [finding] = check(supervisor, '"go"', '"start"')[1]["breaks"]
    assert finding["runs"] == [run.id for run in runs[1:]]
