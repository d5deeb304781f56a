"""Punctuality among many schedules."""

import math
import os
import time

from benchmark import probe
from benchmark.processes import BenchError
from benchmark.workloads import percentiles

HALF_A_YEAR = 182 * 86400
REHEARSAL = 200  # schedules, added to learn how long the rest will take
BOOT_ALLOWANCE_SECONDS = 6


def _cron_for(instant):
    at = time.gmtime(instant)
    return f"{at.tm_sec} {at.tm_min} {at.tm_hour} {at.tm_mday} {at.tm_mon} *"


def _add_dormant(rig, count):
    """Schedules that all differ, and are due months from now."""
    first = time.time() + HALF_A_YEAR
    for number in range(count):
        rig.adapter.schedule(f"s{number}", _cron_for(first + 60 * number), "count")


def lateness(rig, schedules, samples):
    """From a slot to its job's first line, for one schedule that fires each second among dormant ones."""
    rig.warm_up()
    _add_dormant(rig, schedules - 1)
    rig.adapter.schedule("live", "* * * * * *", "stamp")
    time.sleep(samples)
    rig.wait_for_stamp(samples + 1)
    first, *rest = probe.stamps()[: samples + 1]  # the first may have met the end of the set-up
    return percentiles(stamp.at - (math.floor(first.at) + n) for n, stamp in enumerate(rest, 1))


def burst(rig, schedules):
    """From one instant to the last start, for schedules of one job that were added at run time."""
    rig.warm_up()
    began = time.time()
    _add_dormant(rig, REHEARSAL)
    expected = (time.time() - began) * schedules / REHEARSAL
    instant = math.ceil(time.time() + 1.5 * expected + 1)
    for number in range(schedules):
        rig.adapter.schedule(f"due{number}", _cron_for(instant), "count")
    return _time_burst(rig, instant, schedules)


def burst_of_jobs(rig, schedules):
    """The same for distinct jobs, each with a schedule in its code. Ours only."""
    instant = math.ceil(time.time() + BOOT_ALLOWANCE_SECONDS)
    os.environ.update(BENCH_JOBS=str(schedules), BENCH_CRON=_cron_for(instant))
    rig.warm_up(module="benchmark.jobs.distinct")
    return _time_burst(rig, instant, schedules)


def _time_burst(rig, instant, schedules):
    target, spare = probe.counted() + schedules, instant - time.time()
    if spare < 0:
        raise BenchError(f"setting up ran {-spare:.1f} s past the due instant: is the machine busy?")
    time.sleep(spare)
    return {"ms": 1000 * (rig.wait_for_count(target) - instant)}
