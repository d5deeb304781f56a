from sched_supervisor import formatting


def test_durations_and_counts_are_short():
    spelled = [formatting.duration(seconds) for seconds in (0.00004321, 0.12345, 12.345, 3599.9, 90061)]
    assert spelled == ["0.043ms", "123ms", "12.3s", "59m59s", "1d1h"]
    assert [formatting.compact(count) for count in (999, 1234, 999_999)] == ["999", "1.23k", "1M"]
