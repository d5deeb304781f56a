from sched_protocol.pool.messages import Outcome
from sched_worker.system.journal import SIZE, Journal


def outcome(run, result=None):
    return Outcome(run, 1, "succeeded", 1.0, 2.0, result)


def pair(tmp_path):
    path = str(tmp_path / "journal")
    return Journal.create(path), Journal(path)


def test_each_outcome_is_read_once(tmp_path):
    pool, worker = pair(tmp_path)
    worker.append(outcome(1))
    assert pool.read() == [outcome(1)]
    worker.append(outcome(2))
    assert pool.read() == [outcome(2)]


def test_a_shorter_batch_does_not_show_the_tail_of_the_one_before(tmp_path):
    pool, worker = pair(tmp_path)
    for run in range(1, 4):
        worker.append(outcome(run))
    pool.clear()
    assert pool.read() == []
    worker.clear()
    worker.append(outcome(9))
    assert pool.read() == [outcome(9)]


def test_a_torn_record_is_not_believed(tmp_path):
    pool, worker = pair(tmp_path)
    worker.append(outcome(1))
    worker.append(outcome(2, b"whole"))
    with (tmp_path / "journal").open("r+b") as file:
        file.seek(file.read().index(b"whole"))
        file.write(b"torn")
    assert pool.read() == [outcome(1)]


def test_an_outcome_that_does_not_fit_is_left_out(tmp_path):
    pool, worker = pair(tmp_path)
    assert not worker.append(outcome(1, bytes(SIZE)))
    assert pool.read() == []
