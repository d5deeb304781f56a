"""The order of the lanes is the policy's alone."""

from collections import Counter

import pytest

from sched_protocol.jobs import JobSpec
from sched_supervisor.core.dispatch.policy import OldestFirst


class LeastServedFirst:
    def __init__(self):
        self.served = Counter()

    def place(self, lane, head):
        return self.served[lane], *head

    def share(self, first, rival, wanted):
        return 1, None

    def note_taken(self, lane, runs):
        self.served[lane] += len(runs)


@pytest.mark.parametrize(("policy", "order"), [(OldestFirst, "aaaabb"), (LeastServedFirst, "ababaa")])
def test_lanes_go_in_the_order_of_the_policy(rig, policy, order):
    rig.boot(JobSpec("a"), JobSpec("b"), lane_policy=policy)
    rig.enqueue("a", 4)
    rig.enqueue("b", 2)

    rig.turn()

    assert "".join(run.job for run in rig.worker("w1").runs.values()) == order
