"""A lane policy decides which lane goes next, and for how long. Within a lane, runs go by their rank."""

from collections.abc import Sequence
from typing import Protocol

from sched_supervisor.core.model import Lane, Rank, RunRecord
from sched_supervisor.core.state.lanes import Candidate, Place


class LanePolicy(Protocol):
    def place(self, lane: Lane, head: Rank) -> Place:
        """This is called each time that the lane joins the line, as it does again after each share."""

    def share(self, first: Candidate, rival: Candidate, wanted: int) -> tuple[int, Rank | None]:
        """How many runs the first lane may give before the next in line, and a rank that none may pass."""

    def note_taken(self, lane: Lane, runs: Sequence[RunRecord]) -> None: ...


class OldestFirst:
    """The highest priority goes first and then the oldest run, whichever lane it is in."""

    def place(self, lane: Lane, head: Rank) -> Place:
        return head

    def share(self, first: Candidate, rival: Candidate, wanted: int) -> tuple[int, Rank | None]:
        priority, run_id = first.head
        rival_priority, rival_id = rival.head
        if priority == rival_priority:  # Reading more than fit between the two ids would be in vain.
            wanted = min(wanted, rival_id - run_id + 1)
        return wanted, rival.head

    def note_taken(self, lane: Lane, runs: Sequence[RunRecord]) -> None:
        """What a lane has had makes no difference."""
