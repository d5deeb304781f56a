from types import SimpleNamespace

import pytest

from sched_protocol.pools import Task
from sched_worker.batch_sender import BatchSender
from sched_worker.messages import CONFIRMED, WITHDRAWN, Batch

FIRST, SECOND = (Batch([Task(run, 1, "mail", b"", None, None)], False) for run in (1, 2))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def sender(sent):
    process = SimpleNamespace(pid=1, give_verdict=sent.append)
    return BatchSender(process, SimpleNamespace(send=lambda _, batch: sent.append(batch)))


def test_a_batch_that_was_sent_ahead_needs_only_its_verdict(sender, sent):
    sender.send_ahead(FIRST)
    sender.confirm(FIRST)
    sender.withdraw()
    assert sent == [FIRST, CONFIRMED]


def test_a_different_batch_takes_the_place_of_the_one_sent_ahead(sender, sent):
    sender.send_ahead(FIRST)
    sender.confirm(SECOND)
    assert sent == [FIRST, WITHDRAWN, CONFIRMED, SECOND]


def test_withdrawn_batches_do_not_pile_up(sender, sent):
    for _ in range(3):
        sender.send_ahead(FIRST)
        sender.withdraw()
    sender.confirm(FIRST)
    sender.send_ahead(SECOND)
    assert sent == [FIRST, WITHDRAWN, CONFIRMED, FIRST, SECOND]
