import pytest
from msgspec.structs import replace

from sched_protocol.schedules import Cron, Daily, Every, Once
from tests.supervisor.store.samples import NOW, plan


@pytest.fixture
def plans(store):
    for job, name, seconds in [("a", "", 3), ("a", "x", None), ("a", "y", 1), ("b", "", 2)]:
        store.plans.put(plan(job, name, seconds and NOW + seconds))
    return store.plans


def names(plans):
    return [plan.job + plan.name for plan in plans]


def test_every_kind_of_rule_comes_back_as_it_was_put(store, reopen):
    rules = [Every(0.1, after_finish=True), Cron("0 9 * * 1", "Europe/Oslo"), Daily("0 9 * * *"), Once(NOW)]
    stored = [plan(name=str(number), rule=rule) for number, rule in enumerate(rules)]
    for each in stored:
        store.plans.put(each)
    store.commit()
    assert reopen(store).plans.get("mail", {"0", "1", "2", "3", "4"}) == stored


def test_schedules_fall_due_in_order_and_advance(plans):
    assert plans.next_due() == NOW + 1
    first, second = plans.due(NOW + 2, 9, 99)
    advanced = [replace(first, next_at=None, skip=7), replace(second, next_at=NOW + 8, seen_at=NOW + 2)]
    plans.advance(advanced)
    assert plans.get("a", ["y"]) + plans.get("b", [""]) == advanced
    assert (plans.next_due(), plans.last_seen()) == (NOW + 3, NOW + 2)
    assert names(plans.stopped([("a", ""), ("a", "y"), ("", "ax")])) == ["ay"]


def test_a_parked_schedule_is_not_due_until_its_job_resumes(plans):
    plans.park(plans.due(NOW + 2, 9, 99))
    assert (plans.next_due(), names(plans.due(NOW + 9, 9, 99))) == (NOW + 3, ["a"])
    assert plans.unpark(["a"], NOW + 5, 9) == 1
    assert [(plan.name, plan.resumed_at) for plan in plans.due(NOW + 9, 9, 99)] == [("y", NOW + 5), ("", 0)]


def test_due_schedules_are_read_only_until_their_arguments_pass_the_bound(plans):
    assert [len(plans.due(NOW + 9, 9, most_bytes)) for most_bytes in (0, 4, 8)] == [1, 2, 3]


def test_the_schedules_in_the_code_of_many_jobs_are_read_together(plans):
    assert sorted(names(plans.in_code(["a", "b", "ax", "c"]))) == ["a", "b"]


def test_listings_include_the_schedule_in_the_code(plans):
    assert names(plans.page(None, ("", ""), 2)) == ["a", "ax"]
    assert names(plans.page(None, ("a", "x"), 9)) == ["ay", "b"]
    assert names(plans.page("a", ("", ""), 9)) == ["a", "ax", "ay"]
    assert names(plans.page("a", ("a", ""), 9)) == ["ax", "ay"]
    assert names(plans.soonest("a", 9)) == ["ay", "a", "ax"]
    assert plans.summary(["a", "c"]) == {"a": (3, NOW + 1)}


def test_removing_tells_how_many_there_were(plans):
    assert [plans.remove("a", ""), plans.remove("a", ""), plans.remove("a")] == [1, 0, 2]
    assert names(plans.page(None, ("", ""), 9)) == ["b"]


def test_a_rename_keeps_the_new_jobs_schedule_of_the_same_name(plans):
    plans.rename("a", "b")
    assert names(plans.page(None, ("", ""), 9)) == ["b", "bx", "by"]
    assert plans.get("b", [""])[0].next_at == NOW + 2


def test_an_unreadable_rule_affects_only_its_own_schedule(store, plans):
    store.database.write("UPDATE plans SET rule = ? WHERE job = 'b'", b"\xc1")
    due = plans.due(NOW + 9, 9, 99)
    assert [plan.rule for plan in due] == [Every(60.0), None, Every(60.0)]
    plans.put(due[1])
    assert names(plans.broken(9)) == ["b"]
