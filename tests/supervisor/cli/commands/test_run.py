import json
import signal
from datetime import UTC, datetime

import pytest

pytestmark = pytest.mark.usefixtures("served")


def test_run_prints_only_the_id(cli, served):
    assert served.client.get(cli("run", "jobs.echo", 1).stdout).result(60) == [(1,), {}]


def test_arguments_are_json_by_position_or_by_name(cli):
    done = cli("run", "jobs.echo", "-5", '"a=b"', "--wait", '{"k": null}', "size=[1, 2.5]")
    assert json.loads(done.stdout) == [[-5, "a=b", {"k": None}], {"size": [1, 2.5]}]


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        (["jobs.ecko"], 4, "Did you mean jobs.echo"),
        (["jobs.send"], 2, "missing a required argument: 'to'"),
        (["jobs.echo", "bare"], 2, "Write text with its quotes"),
        (["jobs.echo", "{1}"], 2, "is not JSON"),
        (["jobs.echo", "[" * 100_000], 2, "nested too deeply"),
        (["jobs.echo", "a=1", "a=2"], 2, "given twice"),
        (["jobs.echo", "--wiat"], 2, "Did you mean '--wait'"),
        (["jobs.echo", "--delay", "1h", "--at", "2030-01-01T00:00Z"], 2, "not both"),
        (["jobs.echo", "--priority", 2**40], 2, "priority"),
        (["jobs.yearly", "--for", "2025-01-01T02:30"], 2, "has no time zone"),
    ],
)
def test_a_bad_call_is_refused_and_enqueues_nothing(cli, served, words, code, cause):
    assert cause in cli("run", *words, code=code).stderr
    assert served.client.runs() == []


@pytest.mark.parametrize("slot", ["2025-01-01T02:30+09:00", "2025-01-01 02:30 Asia/Tokyo"])
def test_a_slot_is_made_up_by_hand(cli, slot):
    seen = json.loads(cli("run", "jobs.yearly", "--for", slot, "--wait").stdout)
    assert datetime.fromisoformat(seen) == datetime(2024, 12, 31, 17, 30, tzinfo=UTC)


def test_the_options_reach_the_run(listing):
    first = listing("run", "jobs.echo", "--delay", "1h", "--queue", "q", "--priority", "-3", "--unique", "k")
    assert (first["state"], first["queue"], first["priority"]) == ("queued", "q", -3)
    assert listing("run", "jobs.echo", "--unique", "k")["id"] == first["id"]
    assert listing("run", "jobs.echo", "--after", first["id"])["waiting_for"] == [first["id"]]


def test_waiting_for_a_run_that_fails_gives_its_traceback(cli):
    failed = cli("run", "jobs.fail", '"no route"', "--wait", code=1)
    assert "RuntimeError: no route" in failed.stderr
    assert "Traceback" in failed.stderr


def test_a_run_that_gives_up_still_prints_its_result(cli):
    assert json.loads(cli("run", "jobs.give_up", "--wait", code=1).stdout) == {"left": 0}


def test_values_that_json_lacks_are_printed_as_valid_json(listing):
    result = listing("run", "jobs.exotic", "--wait")["result"]
    assert int(result.pop("big"), 16) == 10**5000
    assert result == {"[1, 2]": ["1.5"], "3": "aGk=", "day": "2030-01-31", "nan": "nan"}


def test_waiting_shows_progress_and_ctrl_c_leaves_the_run_going(spawn, served):
    waiter = spawn("run", "jobs.held", '"never"', "--wait")
    assert any("running, 1/4 loading" in line for line in waiter.stderr)
    waiter.send_signal(signal.SIGINT)
    assert "goes on" in waiter.stderr.read()
    assert waiter.wait() == 130
    assert [run.state for run in served.client.runs()] == ["running"]


def test_a_misspelt_flag_is_not_taken_for_a_message(cli):
    assert "Did you mean '--timeout'" in cli("send", 1, "--tiemout", code=2).stderr
