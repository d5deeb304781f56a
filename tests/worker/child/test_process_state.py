"""What one job changes in its process is gone when the next begins."""

import pytest

from tests.harness import TIMEOUT, Supervisor, wait_until

JOBS = """
    import asyncio, decimal, gc, io, locale, logging, os, random, resource, signal, socket, sys, tempfile
    import threading, time, warnings
    from sched_jobs import job

    decimal.getcontext().prec = 20
    os.environ["AT_IMPORT"] = "kept"

    @job
    def do(source):
        exec(source, scope := globals().copy())
        return scope.get("result")

    @job
    async def do_async(source):
        return do(source)

    @job
    async def hold(name, gate):
        os.environ[name] = gate
        open(f"at-{gate}", "w").close()
        while not os.path.exists(gate):
            await asyncio.sleep(0.005)
        return os.environ.get(name)
"""
CHANGES = {
    "with tempfile.TemporaryDirectory() as folder: os.chdir(folder)": "os.getcwd()",
    "os.environ['AT_IMPORT'] = 'x'; os.environ['NEW'] = 'x'; del os.environ['PATH']": "dict(os.environ)",
    "os.putenv('NEW', 'x')": "os.popen('echo $NEW').read()",
    "os.environ['TZ'] = 'Asia/Tokyo'; time.tzset()": "time.localtime(0).tm_hour",
    "os.umask(0o777)": "os.popen('umask').read()",
    "signal.signal(signal.SIGCHLD, signal.SIG_IGN)": "os.system('exit 3')",
    "signal.signal(14, print); signal.alarm(600)": "signal.getitimer(0), str(signal.getsignal(14))",
    "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])": "len(signal.pthread_sigmask(0, []))",
    "resource.setrlimit(resource.RLIMIT_NOFILE, (99, resource.getrlimit(7)[1]))": "resource.getrlimit(7)",
    "locale.setlocale(locale.LC_ALL, 'C.UTF-8')": "locale.setlocale(locale.LC_ALL)",
    "socket.setdefaulttimeout(0.001)": "socket.getdefaulttimeout()",
    "sys.setrecursionlimit(90)": "sys.getrecursionlimit()",
    "gc.disable()": "gc.isenabled()",
    "random.seed(1)": "random.random() == random.Random(1).random()",
    "decimal.getcontext().prec = 2": "str(decimal.Decimal(1) / 3)",
    "tempfile.tempdir = '/nowhere'": "tempfile.gettempdir()",
    "import numpy; numpy.random.seed(1)": "__import__('numpy').random.rand() == 0.417022004702574",
    "warnings.simplefilter('error'); sys.path += ['/x']; import colorsys": "sys.path, len(warnings.filters)",
    "os.set_blocking(1, False)": "print('x' * 500_000) or 0",
    "sys.argv = ['x']; sys.path.insert(0, '/nowhere')": "sys.argv, sys.path",
    "warnings.simplefilter('error')": "repr(warnings.filters)",
    "logging.disable()": "logging.root.isEnabledFor(40)",
    "logging.basicConfig(level='CRITICAL', force=True)": "logging.root.level, len(logging.root.handlers)",
    "sys.stdout = io.StringIO(); sys.stderr = None": "print('seen')",
    "sys.stdout.close(); sys.stdout.detach(); sys.stdout.reconfigure(encoding='ascii')": "print('seen é')",
    "os.dup2(os.open(os.devnull, os.O_WRONLY), 1)": "os.system('echo seen')",
    "sys.stdin = io.StringIO('x')": "sys.stdin.read()",
    "exit(0)": "sys.stdin.read()",
    "(thread := threading.Thread(target=os.chdir, args=['/'])).start(); thread.join()": "os.getcwd()",
}


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    supervisor = Supervisor(tmp_path_factory.mktemp("single"))
    yield supervisor.serve(JOBS, workers=1)
    supervisor.close()


def look(client, expression):
    run = client.enqueue("jobs.do", f"result = os.getpid(), ({expression})")
    return run.result(TIMEOUT), "".join(chunk.text for chunk in run.logs())


@pytest.mark.parametrize("job", ["jobs.do", "jobs.do_async"])
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: change[:30])
def test_a_change_is_put_back_in_the_same_worker(single, change, job):
    before = look(single.client, CHANGES[change])

    single.client.enqueue(job, change).result(TIMEOUT)

    assert look(single.client, CHANGES[change]) == before


def test_a_change_does_not_reach_the_next_run_of_the_same_batch(single):
    single.client.pause()
    runs = single.client.enqueue_many("jobs.do", [("result = os.getcwd(); os.chdir('/')",)] * 50)
    single.client.resume()

    assert {run.result(TIMEOUT) for run in runs} == {str(single.folder)}


def test_the_wrapped_functions_can_still_be_pickled_and_kept_in_a_class(single):
    source = "import pickle; result = pickle.loads(pickle.dumps([os.chdir, signal.signal]))[0] is os.chdir"
    source += "; type('Shell', (), {'cd': os.chdir})().cd('/')"

    assert single.client.enqueue("jobs.do", source).result(TIMEOUT)


@pytest.mark.parametrize("job", ["jobs.do", "jobs.do_async"])
def test_a_worker_is_replaced_after_a_change_that_cannot_be_undone(supervisor, job):
    client = supervisor.serve(JOBS, workers=1).client
    (pid, priority), _ = look(client, "os.nice(0)")

    changer, *behind = client.enqueue_many(job, [("os.nice(1)",)] + [("result = os.nice(0)",)] * 20)

    assert {(run.result(TIMEOUT), run.status().attempts) for run in behind} == {(priority, 1)}
    assert (changer.wait(TIMEOUT).state, changer.status().attempts) == ("succeeded", 1)
    (new_pid, new_priority), _ = look(client, "os.nice(0)")
    assert (new_pid != pid, new_priority) == (True, priority)
    supervisor.wait_for_log(f"run {changer.id} of {job} changed the user, priority or root")


def test_what_a_module_sets_up_when_a_job_imports_it_stays(supervisor):
    supervisor.write("lazy.py", "import os, sys; os.environ['LAZY'] = 'set'; sys.path.append('/lazy')")
    client = supervisor.serve(JOBS, workers=1).client

    for _ in range(2):
        source = "import lazy; result = os.environ.get('LAZY'), sys.path[-1]"
        assert client.enqueue("jobs.do", source).result(TIMEOUT) == ("set", "/lazy")


def test_what_a_thread_from_the_boot_changes_stays(supervisor):
    refresher = """
    def refresh():
        asked.wait()
        (timer := threading.Timer(0, os.environ.update, kwargs={"TOKEN": "fresh"})).start()
        timer.join()

    asked = threading.Event()
    (refresher := threading.Thread(target=refresh, daemon=True)).start()
    """
    client = supervisor.serve(JOBS + refresher, workers=1).client

    client.enqueue("jobs.do", "asked.set(); refresher.join()").result(TIMEOUT)

    assert client.enqueue("jobs.do", "result = os.environ.get('TOKEN')").result(TIMEOUT) == "fresh"


def test_among_runs_side_by_side_a_change_lasts_until_the_last_that_made_it_has_ended(supervisor):
    client = supervisor.serve(JOBS, workers=1).client
    runs = {}
    for name, gate in ("OTHER", "long"), ("SHARED", "first"), ("SHARED", "second"):
        runs[gate] = client.enqueue("jobs.hold", name, gate)
        wait_until((supervisor.folder / f"at-{gate}").exists)

    for gate in "first", "second":
        supervisor.write(gate, "")
        assert runs[gate].result(TIMEOUT) == "second"

    source = "result = os.environ.get('SHARED'), os.environ.get('OTHER')"
    assert client.enqueue("jobs.do_async", source).result(TIMEOUT) == (None, "long")


def test_under_steady_load_an_attribute_is_put_back_once_the_runs_that_met_the_change_have_ended(supervisor):
    client = supervisor.serve(JOBS, workers=1).client

    def hold(gate):
        run = client.enqueue("jobs.hold", "NAME", gate)
        wait_until((supervisor.folder / f"at-{gate}").exists)
        return run

    first = hold("first")
    client.enqueue("jobs.do_async", "sys.argv = ['changed']").result(TIMEOUT)
    hold("second")
    supervisor.write("first", "")
    first.result(TIMEOUT)

    assert client.enqueue("jobs.do_async", "result = sys.argv").result(TIMEOUT) != ["changed"]


def test_a_job_that_reopens_its_output_keeps_its_text_and_its_worker(single):
    before = look(single.client, "os.system('echo seen')")

    run = single.client.enqueue("jobs.do", "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w'); print('mine')")

    assert [chunk.text for chunk in run.logs(follow=True)] == ["mine\n"]
    assert look(single.client, "os.system('echo seen')") == before


def test_a_change_on_a_thread_that_an_earlier_job_started_is_put_back(supervisor):
    pool = "    import concurrent.futures; pool = concurrent.futures.ThreadPoolExecutor(1)"
    client = supervisor.serve(JOBS + pool, workers=1).client

    for source in "pool.submit(int).result()", "pool.submit(os.chdir, '/').result()":
        client.enqueue("jobs.do", source).result(TIMEOUT)

    assert client.enqueue("jobs.do", "result = os.getcwd()").result(TIMEOUT) == str(supervisor.folder)
