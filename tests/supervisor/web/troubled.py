"""Jobs that fail, hang and pause on request, for the tests of what the pages say of them."""

import re
from urllib.parse import urlencode

TROUBLED_JOBS = """
import pathlib
from sched_jobs import context, job

def wait_for(file):
    while not pathlib.Path(file).exists() and not context().cancelled.wait(0.02):
        pass

@job
def sync(tenant):
    if tenant.startswith("broken"):
        raise OSError(f"no `route` to {tenant}")

@job(queue="slow")
def hold(file):
    wait_for(file)

@job(concurrency=1)
def single(file):
    wait_for(file)

@job
def tick():
    pass
""" + "".join(f"\n@job\ndef noisy{number}():\n    raise ValueError('noise')\n" for number in range(8))


def open_page(page, site, path, **query):
    page.goto(f"{site.address}{path}?{urlencode(query | {'token': site.token})}")


def read_in(page, zone):
    page.context.new_cdp_session(page).send("Emulation.setTimezoneOverride", {"timezoneId": zone})


def pattern(text):
    """Matches the text, in which … stands for anything."""
    parts = (r"\s+".join(map(re.escape, part.split())) for part in text.split("…"))
    return re.compile(".*".join(parts), re.S)
