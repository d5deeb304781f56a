"""A worker has one event loop, and a blocked one holds no run that another worker could take."""

import pytest

from tests.harness import TIMEOUT, is_alive, wait_until

JOBS = """
import asyncio, functools, os, subprocess, sys, threading, time
from sched_jobs import context, job, on_boot

{setup}
loops = []

def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

def as_task(function):
    return functools.wraps(function)(lambda: asyncio.ensure_future(function()))

def forgetful(function):
    async def wrapper():
        return function()
    return wrapper

async def where():
    await asyncio.sleep(0)
    loops.append(loop := asyncio.get_running_loop())
    return len(set(loops)), type(loop).__module__.partition(".")[0]

on_boot(traced(where))
bare = job(name="bare")(where)
decorated = job(name="decorated")(traced(where))
partial = job(name="partial")(functools.partial(where))
unawaited = job(name="unawaited")(forgetful(where))
tasked = job(name="tasked")(as_task(where))
driven = job(name="driven")(lambda: asyncio.get_event_loop().run_until_complete(where()))
own = job(name="own")(lambda: asyncio.run(asyncio.sleep(0)))

@job(name="own and closed")
def own_and_closed():
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    loop.run_until_complete(asyncio.gather(asyncio.sleep(0)))
    loop.close()
    return os.getpid()

@job(name="executor")
async def executor(shut_down):
    if shut_down:
        await asyncio.get_running_loop().shutdown_default_executor()
        return None
    return await asyncio.to_thread(lambda: threading.current_thread().name)

closing = job(name="closing")(lambda: asyncio.get_event_loop().close())

@job(name="exits")
@traced
async def exits(code):
    sys.exit(code)

@job(name="child", stop_grace="1m")
async def child():
    await (await asyncio.create_subprocess_exec("echo", "from a child")).wait()
    process = await asyncio.create_subprocess_exec("sleep", "600")
    with open("children", "a") as file:
        print(process.pid, file=file)
    await process.wait()

@job(name="blocks")
async def blocks():
    with open("blocks", "a") as file:
        print(os.getpid(), file=file)
    while not os.path.exists("go"):
        time.sleep(0.01)

@job(name="leaves a blocker")
async def leaves_a_blocker():
    loops.append(asyncio.get_running_loop().call_later(0.05, lambda: blocks().send(None)))

@job(name="quick", timeout="5s")
async def quick():
    return os.getpid()

quick_sync = job(name="quick sync", timeout="5s")(lambda: os.getpid())
{afterwards}
"""
AT_IMPORT = "loops.append(asyncio.get_event_loop())"
UVLOOP = "import uvloop; asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())"


def serve(supervisor, setup="", afterwards="", *flags, workers=1):
    source = JOBS.replace("{setup}", setup).replace("{afterwards}", afterwards)
    return supervisor.serve(source, *flags, workers=workers).client


@pytest.mark.parametrize(
    ("setup", "afterwards", "kind"),
    [
        ("", AT_IMPORT, "asyncio"),
        ("", f"{AT_IMPORT}; asyncio.run(asyncio.sleep(0)); {AT_IMPORT}", "asyncio"),
        ("asyncio.get_event_loop().close()", AT_IMPORT, "asyncio"),
        ("", "loops.append(asyncio.new_event_loop()); asyncio.set_event_loop(loops[0])", "asyncio"),
        (UVLOOP, "", "uvloop"),
        (UVLOOP, AT_IMPORT, "uvloop"),
        ("", f"{AT_IMPORT}; {UVLOOP}; {AT_IMPORT}", "asyncio"),
        ("import uvloop; asyncio.set_event_loop(uvloop.new_event_loop())", AT_IMPORT, "uvloop"),
    ],
)
def test_the_import_the_hooks_and_every_job_share_one_loop(supervisor, setup, afterwards, kind):
    client = serve(supervisor, setup, afterwards)

    for name in "bare", "decorated", "partial", "unawaited", "tasked", "driven":
        assert client.enqueue(name).result(TIMEOUT) == (1, kind)
        client.enqueue("own").result(TIMEOUT)
    assert "OK" in supervisor.sched("check", "jobs").stdout


@pytest.mark.parametrize("flags", [(), ("--threads", 2)])
def test_a_decorated_job_uses_that_loop_from_a_thread_too_and_may_exit(supervisor, flags):
    client = serve(supervisor, "", "", *flags)

    assert [client.enqueue("exits", code).wait(TIMEOUT).error for code in (3, 0)] == ["SystemExit: 3", None]
    assert client.enqueue("decorated").result(TIMEOUT) == (1, "asyncio")


def test_a_worker_whose_loop_a_job_has_closed_is_replaced(supervisor):
    client = serve(supervisor)

    client.enqueue("closing").result(TIMEOUT)

    assert client.enqueue("bare").result(TIMEOUT) == (1, "asyncio")


def test_a_job_may_make_and_close_a_loop_of_its_own_in_one_worker(supervisor):
    client = supervisor.serve(
        JOBS.format(setup="on_boot = lambda hook: None", afterwards=""), workers=1
    ).client

    assert len({client.enqueue("own and closed").result(TIMEOUT) for _ in range(3)}) == 1


def test_the_applications_executor_serves_and_no_job_can_take_it_from_the_next(supervisor):
    setup = "from concurrent.futures import ThreadPoolExecutor as Pool\n"
    client = serve(supervisor, setup + "asyncio.get_event_loop().set_default_executor(Pool(1, 'mine'))")

    names = [client.enqueue("executor", shut_down).result(TIMEOUT) for shut_down in (False, True, False)]

    assert names == ["mine_0", None, "mine_0"]


def test_runs_that_each_block_the_loop_are_timed_from_their_own_start(supervisor):
    afterwards = "@job(name='slow', timeout='1500ms')\nasync def slow(): time.sleep(0.3)"
    client = serve(supervisor, "", afterwards)

    runs = client.enqueue_many("slow", [()] * 8)

    assert {run.wait(TIMEOUT).state for run in runs} == {"succeeded"}


def test_under_uvloop_a_childs_output_is_its_runs_and_a_cancel_kills_only_that_runs_child(supervisor):
    client = serve(supervisor, UVLOOP)
    runs = []
    for count in 1, 2:
        runs.append(client.enqueue("child"))
        wait_until(lambda count=count: len(supervisor.lines("children")) == count)
    spared, killed = map(int, supervisor.lines("children"))

    runs[1].cancel()

    assert runs[1].wait(TIMEOUT).state == "cancelled"
    wait_until(lambda: not is_alive(killed))
    assert is_alive(spared)
    assert [chunk.text for chunk in runs[1].logs()] == ["from a child\n"]


def test_runs_that_come_with_or_after_a_blocker_go_to_the_idle_worker_and_it_runs_once(supervisor):
    client = serve(supervisor, workers=2)
    client.pause()
    blocker = client.enqueue("blocks")
    together = client.enqueue_many("quick", [()] * 5)
    client.resume()
    pids = [run.result(TIMEOUT) for run in together]
    pids += [client.enqueue("quick").result(TIMEOUT) for _ in range(3)]

    supervisor.write("go", "")

    assert blocker.wait(TIMEOUT).attempts == 1
    [blocked] = supervisor.lines("blocks")
    assert int(blocked) not in pids
    assert {run.attempts for run in client.runs()} == {1}


@pytest.mark.parametrize("name", ["quick", "quick sync"])
def test_a_worker_that_a_left_over_task_blocks_keeps_no_run(supervisor, name):
    client = serve(supervisor, workers=2)
    client.enqueue("leaves a blocker")
    [blocked] = wait_until(lambda: supervisor.lines("blocks"))

    runs = [run for _ in range(3) for run in client.enqueue_many(name, [()] * 2)]

    assert int(blocked) not in {run.result(TIMEOUT) for run in runs}
    assert {run.status().attempts for run in runs} == {1}


GEVENT = """
    from gevent import monkey
    monkey.patch_all()
    import asyncio, gevent, logging, subprocess, time
    from sched_jobs import context, job

    @job
    def green():
        def part(number):
            time.sleep(0.01)
            logging.error("part %d", number)
            return number
        subprocess.run(["echo", "from a child"])
        return sum(each.value for each in gevent.joinall([gevent.spawn(part, n) for n in range(3)]))

    @job
    async def awaits():
        await asyncio.sleep(0.01)
        subprocess.run(["echo", "from a child"])
        return await asyncio.to_thread(int, "3")

    @job(timeout="100ms", stop_grace="1m")
    def polite():
        context().cancelled.wait()
"""


def test_a_module_that_patches_with_gevent_boots_and_its_jobs_run_log_and_stop(supervisor):
    client = supervisor.serve(GEVENT, workers=1).client

    for name in "green", "awaits", "green":
        run = client.enqueue(f"jobs.{name}")
        assert run.result(TIMEOUT) == 3
        assert "".join(chunk.text for chunk in run.logs()).startswith("from a child\n")
    assert "".join(chunk.text for chunk in run.logs()).count("ERROR root: part") == 3
    assert client.enqueue("jobs.polite").wait(TIMEOUT).error == "timed out after 100ms"
    assert "OK" in supervisor.sched("check", "jobs").stdout


def test_gevent_with_threads_is_refused_by_name_at_the_start_and_by_the_check(supervisor):
    supervisor.serve(GEVENT, "--threads", 2, wait=False)

    assert supervisor.wait_for_exit() == 1
    checked = supervisor.sched("check", "jobs", "--threads", 2, check=False)
    assert checked.returncode == 1
    for text in supervisor.log, checked.stderr:
        assert "gevent has patched threading" in text
