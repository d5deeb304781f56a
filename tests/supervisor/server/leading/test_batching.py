from sched_protocol.requests import Declared, Enqueue, GetRun
from sched_supervisor.engine import Ask
from sched_supervisor.server.leading.batching import Pace

ENQUEUE = Enqueue("job", [b""], Declared())


def take_turns(pace, *groups, seconds=0.0002, request=ENQUEUE, now=0.0):
    """Each group of clients asks as soon as the one before is answered. Returns the time."""
    for group in groups:
        for asker in group:
            pace.note(Ask(asker, b"", request))
        pace.end_if_over(now)
        pace.dispatches(now)
        pace.turned([(asker, None) for asker in group], now, now + seconds)
        now += seconds
    return now


def test_a_lone_enqueue_waits_for_nothing():
    pace = Pace()
    now = take_turns(pace, "a")
    assert not pace.holds(0)
    assert pace.dispatches(now)


def test_a_stream_is_dispatched_every_twenty_milliseconds_and_as_soon_as_it_ends():
    pace = Pace()
    now = take_turns(pace, *"a" * 10)
    assert not pace.dispatches(now)
    assert pace.dispatches(now + 0.02)
    assert pace.end_if_over(pace.ends_at)
    assert pace.dispatches(now + 0.021)


def test_a_stream_does_not_hold_up_an_urgent_dispatch():
    pace = Pace()
    assert pace.dispatches(take_turns(pace, *"a" * 10), urgent=True)


def test_a_client_that_turns_to_waiting_for_a_result_ends_the_stream():
    pace = Pace()
    now = take_turns(pace, "a", request=GetRun(1), now=take_turns(pace, *"a" * 10))
    assert not pace.holds(0)
    assert pace.dispatches(now)


def test_clients_that_take_turns_are_gathered_only_if_commits_are_slow():
    quick, slow = Pace(), Pace()
    take_turns(quick, "ab", "cd", "ab", "cd")
    take_turns(slow, "ab", "cd", "ab", "cd", seconds=0.003)
    assert [quick.holds(waiting) for waiting in range(5)] == [True, False, False, False, False]
    assert [slow.holds(waiting) for waiting in range(5)] == [True, True, True, True, False]


def test_a_stream_forms_even_if_slow_turns_for_the_workers_come_between_its_calls():
    pace, now = Pace(), 0.0
    for _ in range(10):
        now = take_turns(pace, "a", seconds=0.003, now=now)
        pace.turned([], now, now + 0.003)
        now += 0.003
    assert pace.holds(0)


def test_a_single_client_never_waits_for_others():
    pace = Pace()
    take_turns(pace, *"a" * 10, seconds=0.003)
    assert not pace.holds(1)
