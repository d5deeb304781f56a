import pytest

from tests.scenarios.chaos.storm import Storm
from tests.scenarios.chaos.storm_workflows import PARTS, Ended, judge_workflows
from tests.scenarios.chaos.verdict import judge


def test_nothing_is_lost_doubled_or_left_over_in_a_short_storm(supervisor):
    verdict = Storm(supervisor, seed=1).rage(runs=2500, worker_kills=20, supervisor_kills=3, freezes=4)

    assert not verdict.faults
    assert verdict.messages > verdict.messages_in_inbox > 0


def test_forked_workers_keep_the_promises_in_a_storm_that_also_hits_their_template(supervisor):
    storm = Storm(supervisor, seed=1, preload=True)

    assert not storm.rage(runs=1000, worker_kills=15, supervisor_kills=1, freezes=2).faults


@pytest.mark.parametrize(
    ("evidence", "fault"),
    [
        ("start slow 1 7-0", "lost"),
        ("start slow 1 7-0, overlap slow 1 8-0, start slow 1 8-0, end slow 1 8-0", "in two places at once"),
        ("start slow 1 7-0, start slow 1 8-0, end slow 1 7-0, end slow 1 8-0", "in two places at once"),
        ("start once 1 7-0, start once 1 8-0, end once 1 8-0", "at-most-once, and repeated"),
        ("start slow 1 8-0, start slow 1 9-0, end slow 1 9-0", "repeated, though its worker was not killed"),
        (
            "start slow 1 7-0, start slow 2 7-0, "
            "start slow 1 8-0, end slow 1 8-0, start slow 2 8-0, end slow 2 8-0",
            "more than one repeat for a killed worker",
        ),
    ],
)
def test_the_verdict_names_each_kind_of_fault(evidence, fault):
    lines = evidence.split(", ")
    kinds = {int(number): kind for _, kind, number, _ in map(str.split, lines)}

    assert list(judge(lines, kinds, failed=(), killed={7}).faults) == [fault]


@pytest.mark.parametrize(
    ("heard", "extra_line", "faults"),
    [
        ("a b", "1 0.5 a 0", []),
        (None, None, ["workflow did not succeed"]),
        ("b", None, ["messages lost, doubled or reordered"]),
        ("b a", None, ["messages lost, doubled or reordered"]),
        ("a a b", None, ["messages lost, doubled or reordered"]),
        ("a b", "1 0.7 a 0", ["recorded value changed"]),
        ("a b", "1 0.5 a 99", ["a step is not one run"]),
    ],
)
def test_the_verdict_names_each_fault_of_a_workflow(heard, extra_line, faults):
    lines = [f"1 0.5 {subject} {run}" for run, subject in enumerate(["a", "b", *PARTS])]
    ended = Ended(heard and heard.split() + PARTS, steps={*range(len(lines))})

    found = judge_workflows(filter(None, [*lines, extra_line]), {1: ["a", "b"]}, {1: ended})

    assert [fault for fault, _ in found] == faults
