"""A submission is sent now, after Django's commit, or with the transaction of a given connection."""

from typing import Any, NamedTuple

from sched_protocol.requests import Answer

from .django_transactions import after_commit, in_transaction
from .submission import Submission


class Delivery(NamedTuple):
    connection: Any = None
    on_commit: bool = True

    def submit(self, submission: Submission[Answer]) -> Submission[Answer]:
        if self.connection is not None:
            from .transactions import join

            join(self.connection, submission)
        elif self.on_commit and in_transaction():
            submission.hold()
            after_commit(submission.release)
        else:
            submission.send()
        return submission

    async def asubmit(self, submission: Submission[Answer]) -> Submission[Answer]:
        if self.connection is not None:
            from .transactions import ajoin

            await ajoin(self.connection, submission)
        else:
            await submission.asend()
        return submission

    def refuse_connection(self) -> None:
        """This is called in a workflow."""
        if self.connection is not None:
            raise TypeError("a workflow is replayed, so it cannot use connection=: do that in a step")
