import pytest
from msgspec.structs import replace

from sched_protocol.schedules import Cron, Daily, Every, Once
from tests.supervisor.store.samples import NOW, schedule


@pytest.fixture
def schedules(store):
    for job, name, seconds in [("a", "", 3), ("a", "x", None), ("a", "y", 1), ("b", "", 2)]:
        store.schedules.put(schedule(job, name, seconds and NOW + seconds))
    return store.schedules


def names(schedules):
    return [schedule.job + schedule.name for schedule in schedules]


def test_every_kind_of_rule_comes_back_as_it_was_put(store, reopen):
    rules = [Every(0.1, after_finish=True), Cron("0 9 * * 1", "Europe/Oslo"), Daily("0 9 * * *"), Once(NOW)]
    stored = [schedule(name=str(number), rule=rule) for number, rule in enumerate(rules)]
    for each in stored:
        store.schedules.put(each)
    store.commit()
    assert reopen(store).schedules.get("mail", {"0", "1", "2", "3", "4"}) == stored


def test_schedules_fall_due_in_order_and_advance(schedules):
    assert schedules.next_due() == NOW + 1
    first, second = schedules.due(NOW + 2, 9, 99)
    advanced = [replace(first, next_at=None, skip=7), replace(second, next_at=NOW + 8, seen_at=NOW + 2)]
    schedules.advance(advanced)
    assert schedules.get("a", ["y"]) + schedules.get("b", [""]) == advanced
    assert (schedules.next_due(), schedules.last_seen()) == (NOW + 3, NOW + 2)
    assert names(schedules.stopped([("a", ""), ("a", "y"), ("", "ax")])) == ["ay"]


def test_a_parked_schedule_is_not_due_until_its_job_resumes(schedules):
    schedules.park(schedules.due(NOW + 2, 9, 99))
    assert (schedules.next_due(), names(schedules.due(NOW + 9, 9, 99))) == (NOW + 3, ["a"])
    assert schedules.unpark({"a": "default"}, [], NOW + 5, 9) == 1
    assert [(schedule.name, schedule.resumed_at) for schedule in schedules.due(NOW + 9, 9, 99)] == [
        ("y", NOW + 5),
        ("", 0),
    ]


def test_due_schedules_are_read_only_until_their_arguments_reach_the_bound(schedules):
    assert [len(schedules.due(NOW + 9, 9, most_bytes)) for most_bytes in (0, 4, 5, 9)] == [1, 1, 2, 3]


def test_the_schedules_in_the_code_of_many_jobs_are_read_together(schedules):
    assert sorted(names(schedules.in_code(["a", "b", "ax", "c"]))) == ["a", "b"]


def test_listings_include_the_schedule_in_the_code(schedules):
    assert names(schedules.page(None, ("", ""), 2)) == ["a", "ax"]
    assert names(schedules.page(None, ("a", "x"), 9)) == ["ay", "b"]
    assert names(schedules.page("a", ("", ""), 9)) == ["a", "ax", "ay"]
    assert names(schedules.page("a", ("a", ""), 9)) == ["ax", "ay"]
    assert names(schedules.soonest("a", 9)) == ["ay", "a", "ax"]
    assert schedules.summary(["a", "c"]) == {"a": (3, 0, NOW + 1)}


def test_removing_returns_how_many_there_were(schedules):
    assert [schedules.remove("a", ""), schedules.remove("a", ""), schedules.remove("a")] == [1, 0, 2]
    assert names(schedules.page(None, ("", ""), 9)) == ["b"]


def test_a_rename_keeps_the_new_jobs_schedule_of_the_same_name(schedules):
    schedules.rename("a", "b")
    assert names(schedules.page(None, ("", ""), 9)) == ["b", "bx", "by"]
    assert schedules.get("b", [""])[0].next_at == NOW + 2


def test_an_unreadable_rule_affects_only_its_own_schedule(store, schedules):
    store.database.write("UPDATE schedules SET rule = ? WHERE job = 'b'", b"\xc1")
    due = schedules.due(NOW + 9, 9, 99)
    assert [schedule.rule for schedule in due] == [Every(60.0), None, Every(60.0)]
    schedules.put(due[1])
    assert names(schedules.broken(9)) == ["b"]
