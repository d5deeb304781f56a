"""`sched call` executes a job in the terminal, with its hooks, and records nothing."""

import json

import pytest

from tests.harness import TIMEOUT

JOBS = """
    import asyncio, logging
    from dataclasses import dataclass
    from sched_jobs import around_run, context, job, on_boot, on_shutdown

    story = []
    loop = asyncio.get_event_loop()

    @dataclass
    class Order:
        number: int

    @on_boot
    async def connect():
        story.append(asyncio.get_running_loop() is loop)

    @on_boot(queue="ml")
    def load_model():
        story.append("model")

    @on_shutdown(queue=["ml"])
    def unload_model():
        logging.info("unloaded")

    @around_run
    def around():
        story.append("around")
        yield

    @job
    async def ship(order: Order, stop=False):
        logging.getLogger("shop").info("shipping")
        if stop:
            breakpoint()
        return story, 1 / order.number, context().run_id, context().meta

    @job(queue="ml")
    def predict():
        return story
"""


@pytest.fixture
def project(supervisor):
    supervisor.write("jobs.py", JOBS)
    return supervisor


def test_a_job_is_found_by_its_name_and_called_with_its_hooks_and_no_supervisor(project):
    done = project.sched("call", "jobs.ship", '{"number": 2}')

    assert json.loads(done.stdout) == [[True, "around"], 0.5, None, {}]
    assert done.stderr == "INFO shop: shipping\n"
    assert not project.state.exists()


def test_the_hooks_of_the_jobs_queue_are_called(project):
    done = project.sched("call", "jobs.predict", "--module", "jobs.py")

    assert json.loads(done.stdout) == [True, "model", "around"]
    assert "unloaded" in done.stderr


def test_a_breakpoint_stops_in_the_job(project):
    done = project.sched("call", "jobs.ship", '{"number": 2}', "stop=true", input="p order\ncontinue\n")

    assert "(Pdb) Order(number=2)" in done.stdout


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["jobs.ship", '{"number": 0}'], 1, "1 / order.number"),
        (["jobs.ship"], 2, "missing a required argument: 'order'"),
        (["jobs.ship", '{"nmber": 1}'], 2, "no field 'nmber'"),
        (["jobs.shp"], 4, "Did you mean jobs.ship"),
        (["elsewhere.deep.ship"], 4, "--module"),
        ([], 2, "Give a job"),
        (["--run", 1], 3, "No supervisor"),
    ],
)
def test_what_goes_wrong_has_its_cause_and_exit_code(project, words, code, message):
    done = project.sched("call", *words, check=False)

    assert done.returncode == code
    assert message in done.stderr


def test_a_stored_run_is_replayed_on_the_present_code_and_stays_as_it_was(project):
    client = project.start("jobs", workers=1).client
    failed = client.using(meta={"tenant": "7"}).enqueue("jobs.ship", {"number": 0}).wait(TIMEOUT)
    project.write("jobs.py", JOBS.replace("1 / order.number", "order.number"))

    done = project.sched("call", "--run", failed.id)

    assert json.loads(done.stdout)[1:] == [0, failed.id, {"tenant": "7"}]
    assert (client.show(failed.id), len(client.runs())) == (failed, 1)


def test_in_a_pool_only_the_workers_of_a_queue_call_its_hooks(project):
    client = project.start("jobs", "--pool", "ml=1", workers=1).client

    assert "model" in client.enqueue("jobs.predict").result(TIMEOUT)
    assert "model" not in client.enqueue("jobs.ship", {"number": 1}).result(TIMEOUT)[0]
    project.stop()
    assert project.log.count("unloaded") == 1
