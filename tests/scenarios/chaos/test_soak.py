from tests.scenarios.chaos.soak import Sample, growing, soak


def test_a_brief_soak_runs_its_load_and_measures(supervisor):
    runs, sample = list(soak(supervisor, seconds=1, batch=10))[-1]

    assert runs > 10
    assert sample.supervisor_mib > 0
    assert sample.store_mib > 0


def test_steady_growth_is_named_and_warming_up_is_not():
    samples = [Sample(min(step, 20), 30, 10 + step, 5, 8) for step in range(60)]

    assert growing(samples) == ["descriptors"]
