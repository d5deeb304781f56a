"""A real supervisor with its dashboard, and the jobs that the tests look at."""

import re

import httpx

from tests.harness import TIMEOUT

MARKUP = "<img src=x onerror=alert(1)><b id=injected>\"'&"
ODD_NAME = f"../{MARKUP} ?#%/é"

JOBS = f"""
import os, pathlib, time
from sched_jobs import Retry, context, every, job, workflow

def await_file(name):
    while not pathlib.Path(name).exists() and not context().cancelled.wait(0.02):
        pass

@job
def echo(value):
    print(value)
    return value

@job(name={ODD_NAME!r})
def odd(text=""):
    "<b id=injected>A summary"
    print(text)
    context().progress(1, 2, text)
    raise ValueError(text)

@job(retry=Retry(2, backoff=0.01))
def needs(file):
    pathlib.Path(file).read_text()

@job(queue="slow")
def stepwise(name):
    print("first line", flush=True)
    context().progress(1, 2, "half way")
    await_file(name)
    print("second line", flush=True)

@job
def announce(channel, data):
    context().emit(channel, "changed", data)

@job(on_crash="fail")
def crash():
    os._exit(1)

@workflow
def approval(name):
    echo(1)
    context().receive(name, timeout="3d")

@job(every("30d"), name="long_" * 30)
def long():
    pass

@job(every("1d"))
def nightly():
    pass
"""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


class Site:
    def __init__(self, supervisor, source=JOBS, **env):
        self.supervisor = supervisor.serve(source, "--web", "127.0.0.1:0", env=env)
        self.client = supervisor.client
        self.link, self.address, self.token = re.search(
            r"((http://\S+)/\?token=(\S+))", supervisor.log
        ).group(1, 2, 3)
        self.stranger = httpx.Client(base_url=self.address, timeout=TIMEOUT, trust_env=False)
        self.http = httpx.Client(
            base_url=self.address,
            timeout=TIMEOUT,
            trust_env=False,
            headers={"Authorization": f"Bearer {self.token}"},
        )

    def finished(self, job, *args):
        run = self.client.enqueue(job, *args)
        run.wait(TIMEOUT)
        return run

    def close(self):
        self.http.close()
        self.stranger.close()
        self.supervisor.close()
