from sched_supervisor.server.listeners.buffers import REQUEST_BYTES, Reservations

TENTH = REQUEST_BYTES // 10


def test_smaller_requests_do_not_pass_a_large_one_that_waits():
    room, granted = Reservations(), []
    assert room.reserve(9 * TENTH)
    room.reserve_later(2 * TENTH, lambda size: granted.append("large"))

    assert not room.reserve(TENTH)
    room.reserve_later(TENTH, lambda size: granted.append("small"))
    room.release(TENTH)

    assert granted == ["large"]


def test_a_request_that_gives_up_lets_those_behind_it_in():
    room, granted = Reservations(), []
    assert room.reserve(9 * TENTH)
    room.reserve_later(2 * TENTH, print)
    room.reserve_later(TENTH, granted.append)

    room.give_up(print)

    assert granted == [TENTH]
