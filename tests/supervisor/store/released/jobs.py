"""The jobs whose runs are in the released stores."""

import os
import time

from sched_jobs import context, cron, job


@job(name="echo")
def echo(value):
    return value


@job(name="talk")
def talk():
    print("a line of output")
    context().progress(1, 2)


@job(name="fragile", retry=2)
def fragile():
    if not os.path.exists("mended"):
        raise ValueError("not yet")


@job(name="held")
def held():
    while not os.path.exists("go"):
        time.sleep(0.01)


@job(name="rated", rate="1/10000d")
def rated():
    pass


@job(cron("0 0 29 2 *", tz="Europe/Berlin"), name="leap_day")
def leap_day():
    pass
