import subprocess
import sys
from collections import Counter

import pytest

from tests.harness import ROOT
from tests.scenarios.simulation.scenario import simulate

FAULTS = {
    *("message lost", "message doubled", "message late", "false report", "taken back"),
    *("worker killed", "supervisor died", "power cut", "killed at a write"),
    *("write refused", "store failed at a write", "clock set back", "clock set ahead"),
    *("reload", "failed reload", "remote pool cut off", "remote pool killed", "lease ran out"),
    *("command lost", "catching up", "confirmed", "recycled", "journal full", "probed", "unfit"),
    *("halt: cancelled", "halt: timed_out", "halt ignored", "grace ran out", "batch lost", "outcomes lost"),
    *("died before recording an outcome", "died with outcomes in its journal"),
    *("died before taking up shared runs", "left in the inbox", "inbox not emptied"),
    *("joined", "expired", "schedule paused", "jitter", "held by a shared limit", "flood", "passed over"),
    "crashed while held back",
    *("workflow succeeded", "workflow cleaned up", "sleep ended", "wait timed out", "race won"),
    *("value recorded", "message sent", "message in the inbox", "message received", "pruned"),
    *("retry a workflow", "delete a workflow", "disk short of room"),
}


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_promises_hold_through_every_kind_of_fault(first):
    happened = sum((simulate(seed).happened for seed in range(first, first + 50)), Counter())

    assert happened.keys() >= FAULTS


@pytest.mark.parametrize(("seed", "hash_seed"), [(6, "1"), (7, "2")])
def test_a_seed_gives_the_same_trace_in_another_process(seed, hash_seed, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
    replay = [sys.executable, "-m", "tests.scenarios.simulation", "--seed", str(seed)]

    trace = subprocess.check_output(replay, cwd=ROOT, text=True)

    assert trace.splitlines() == simulate(seed).trace
