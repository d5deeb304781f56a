"""The registry keeps hooks by kind, and gives views of them."""

from sched_jobs.define.registry import Registry


def test_hooks_keep_their_order_within_a_kind_unless_one_asks_to_be_first():
    registry = Registry()
    registry.add_hook("around_run", min)
    registry.add_hook("boot", abs)
    registry.add_hook("around_run", max)
    registry.add_hook("around_run", sum, first=True)
    assert registry.hooks("around_run") == [sum, min, max]


def test_a_view_sees_later_hooks_and_hides_none_from_others():
    registry = Registry()
    registry.add_hook("boot", min)
    view = registry.view(lambda hook: hook is not min)
    registry.add_hook("boot", max)
    assert view("boot") == [max]
    assert registry.hooks("boot") == [min, max]
