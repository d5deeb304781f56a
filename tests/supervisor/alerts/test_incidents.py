from sched_protocol.durations import DAY, HOUR
from sched_supervisor.alerts.incidents import FIRST_GAP, QUIET_SECONDS, Incidents, Notice
from sched_supervisor.alerts.wording import Message

BAD = Notice("mail failed", "boom")
GOOD = Notice("mail recovered", "fine", good=True)


def test_the_first_failure_is_reported_at_once_and_repeats_come_later_as_a_count():
    incidents = Incidents()
    incidents.record("mail", BAD, 0)
    assert incidents.due(0) == [BAD]
    for second in range(1, 50):
        incidents.record("mail", BAD, second)
        assert incidents.due(second) == []
    (folded,) = incidents.due(FIRST_GAP)
    assert "50 times in 49s" in folded.body
    assert incidents.due(DAY) == []


def test_a_day_of_failures_is_reported_at_doubling_gaps_of_up_to_an_hour():
    incidents, sent = Incidents(), []
    for second in range(0, DAY, 10):
        incidents.record("mail", BAD, second)
        sent += [second for _ in incidents.due(second)]
    assert sent[:8] == [0, 60, 180, 420, 900, 1860, 3780, 3780 + HOUR]
    assert len(sent) == 29


def test_a_recovery_is_reported_once_after_a_quiet_time_even_a_day_later():
    for resolved_at in 1, DAY:
        incidents = Incidents()
        incidents.record("mail", BAD, 0)
        incidents.due(0)
        assert incidents.due(resolved_at) == []
        incidents.resolve("mail", GOOD)
        assert incidents.due(QUIET_SECONDS - 1) == []
        assert incidents.due(resolved_at + QUIET_SECONDS) == [GOOD]
        incidents.resolve("mail", GOOD)
        assert incidents.due(2 * DAY) == []


def test_what_was_never_wrong_does_not_recover():
    incidents = Incidents()
    incidents.resolve("mail", GOOD)
    assert incidents.due(DAY) == []


def test_a_flapping_job_is_folded_and_the_last_word_is_true():
    incidents, sent = Incidents(), []
    for second in range(HOUR):
        if second % 20 == 0:
            incidents.record("mail", BAD, second)
        elif second % 20 == 5:
            incidents.resolve("mail", GOOD)
        sent += incidents.due(second)
    assert [notice.good for notice in sent] == [False, True] * 6
    incidents.record("mail", BAD, HOUR)
    assert [notice.good for notice in incidents.due(2 * HOUR) + incidents.due(3 * HOUR)] == [False]


def test_a_lasting_condition_is_recalled_every_hour():
    incidents, sent = Incidents(), []
    for second in range(0, 2 * HOUR + 1, 10):
        incidents.record("store", BAD, second, lasting=True)
        sent += incidents.due(second)
    assert [notice.body for notice in sent] == ["boom", "boom\nSeen for 1h.", "boom\nSeen for 2h."]


def test_after_a_quiet_hour_the_gaps_start_afresh():
    incidents = Incidents()
    for second in range(0, DAY, 60):
        incidents.record("mail", BAD, second)
        incidents.due(second)
    incidents.due(2 * DAY)
    for second in 3 * DAY, 3 * DAY + FIRST_GAP:
        incidents.record("mail", BAD, second)
        assert len(incidents.due(second)) == 1


def test_a_digest_counts_all_and_lists_the_latest():
    notice = Message([Notice(f"job{number} failed", "boom\nmore") for number in range(99)] + [GOOD])
    assert notice.title == "99 alerts, 1 recovered"
    assert next(notice.bodies()).splitlines()[-3:] == [
        "job98 failed: boom more",
        "mail recovered: fine",
        "And 80 earlier ones.",
    ]
    assert not notice.good


def test_a_further_schedules_first_failure_waits_for_no_long_gap_but_many_are_still_folded():
    incidents, sent = Incidents(), []
    for second in range(0, DAY, 10):
        incidents.record("mail", BAD, second).note_schedule("first")
        if second >= 5000:
            incidents.record("mail", BAD, second).note_schedule(f"tenant-{second // 200}")
        sent += [second for _ in incidents.due(second)]
    assert sent[6:17] == [3780, *range(5000, 6601, 200), 6600 + HOUR]
