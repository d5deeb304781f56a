"""sched-supervisor's workflows, on its default settings. Each step is a run of its own."""

from benchmark import probe
from benchmark.adapters import WORKERS, ours
from benchmark.adapters.workflows import SLEEP_SECONDS, STEPS
from sched_jobs import context, job, workflow

RESULT_SECONDS = 600

is_ready = ours.is_ready


@job
def step(number):
    return number


@workflow
def steps(body, padding=None):
    for number in range(STEPS):
        step(number)
    probe.perform(body)


@workflow
def listener():
    probe.count()
    context().receive("go")
    probe.stamp()


@workflow
def sleeper(padding):
    probe.count()
    context().sleep(SLEEP_SECONDS)


@workflow
def fan_out(size):
    parts = step.enqueue_many([(number,) for number in range(size)])
    return sum([part.result() for part in parts])


@workflow
def in_a_row(size):
    return sum([step(number) for number in range(size)])


def enqueue(body, times=1):
    for _ in range(times):
        steps.enqueue(body)


def enqueue_many(body, size):
    steps.enqueue_many([(body, number) for number in range(size)])  # equal calls are stored faster


def complete():
    steps.enqueue("count").result(timeout=RESULT_SECONDS)


def put_to_sleep(size):
    sleeper.enqueue_many([(number,) for number in range(size)])


def listen():
    return listener.enqueue()


def send(run):
    run.send("go", 1)


def commands(workers=WORKERS):
    return ours.commands(__name__, workers)
