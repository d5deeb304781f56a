"""Clients and the history over the life of real processes: forks, threads, restarts and pruning."""

import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from sched_jobs import ReloadFailed, UnknownRun
from tests.harness import wait_until


def test_parent_and_children_enqueue_correctly_after_a_fork_amid_threads(shared):
    printed = shared.python("""
        import os, warnings
        from concurrent.futures import ThreadPoolExecutor
        from jobs import echo

        def exercise(tag):
            runs = [echo.enqueue((tag, n)) for n in range(30)]
            return [run.result() for run in runs] == [(tag, n) for n in range(30)]

        warnings.simplefilter("ignore", DeprecationWarning)
        inherited = echo.enqueue("before")
        with ThreadPoolExecutor(3) as threads:
            in_threads = threads.map(exercise, "abc")
            children = []
            for number in range(3):
                if not (pid := os.fork()):
                    os._exit(0 if exercise(number) and inherited.result() == "before" else 1)
                children.append(pid)
            print(exercise("main"), *in_threads, *(os.waitpid(pid, 0)[1] for pid in children))
    """)
    assert printed == "True True True True 0 0 0\n"


def test_a_daemon_that_closes_what_it_inherited_keeps_its_own_files(shared):
    printed = shared.python("""
        import os
        from jobs import echo

        echo.enqueue(1)
        if not os.fork():
            os.closerange(3, 100)
            files = [os.open(os.devnull, os.O_WRONLY) for _ in range(5)]
            print(echo.enqueue(2).result(), [os.write(file, b"x") for file in files], flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == "2 [1, 1, 1, 1, 1]\n"


def test_a_program_leaves_no_warning_and_no_thread_behind(shared):
    source = "import jobs, threading; jobs.echo.enqueue(1).result(); print(threading.active_count())"
    done = shared.run(sys.executable, "-Xdev", "-c", source)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_more_tasks_than_there_are_descriptors_can_wait_for_results(shared):
    printed = shared.python("""
        import asyncio, resource
        from jobs import echo_async

        async def round_trip(number):
            return await (await echo_async.using(delay="300ms").aenqueue(number)).result()

        async def main():
            runs = await echo_async.aenqueue_many([(300,), (301,)])
            return await asyncio.gather(*map(round_trip, range(300)), *(run.result() for run in runs))

        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        print(asyncio.run(main()) == list(range(302)))
    """)
    assert printed == "True\n"


def test_a_kill_of_the_supervisor_neither_loses_nor_doubles_an_enqueue(serve_work, supervisor):
    client = serve_work()
    client.pause(queue="later")
    waited_for = client.using(queue="later").enqueue("jobs.echo", -1)
    with ThreadPoolExecutor(5) as threads:
        result = threads.submit(waited_for.result)
        runs = threads.map(lambda number: client.enqueue("jobs.echo", number), range(400))
        wait_until(lambda: len(client.runs(limit=20)) == 20)
        supervisor.kill()
        supervisor.restart()
        client.resume(queue="later")
        assert [run.result() for run in runs] == list(range(400))
        assert result.result() == -1
    assert len(client.runs()) == 401


def test_a_client_reloads_and_stops_the_supervisor(serve_work, supervisor):
    client = serve_work()
    supervisor.write("jobs.py", "raise ImportError('half deployed')")
    with pytest.raises(ReloadFailed, match="half deployed"):
        client.reload()
    supervisor.write("jobs.py", "from sched_jobs import job\njob(name='new')(lambda: 'code')")
    client.reload()
    assert client.enqueue("new").result() == "code"
    assert client.health() == []
    client.stop()
    assert supervisor.wait_for_exit() == 0


def test_the_history_keeps_the_newest_runs_of_each_job_and_all_dead_runs(serve_work):
    client = serve_work("--keep-runs", 3, "--keep-for", 0)
    failed, rare = client.enqueue("jobs.do", "1 / 0"), client.enqueue("jobs.pid")
    runs = client.enqueue_many("jobs.do", [("pass",)] * 10)
    kept = [run.id for run in (*runs[:-4:-1], rare, failed)]
    wait_until(lambda: client.status().runs["queued"] == 0 and [run.id for run in client.runs()] == kept)
    with pytest.raises(UnknownRun):
        runs[0].status()
    client.delete(runs[-3:])
    assert client.enqueue("jobs.pid").id > runs[-1].id


def test_a_run_is_kept_for_a_while_however_many_follow_it(serve_work):
    client = serve_work("--keep-runs", 1, "--keep-for", "2s")
    first, last = client.enqueue_many("jobs.echo", [(1,), (2,)])
    finished_at = first.wait().finished_at
    wait_until(lambda: [run.id for run in client.runs()] == [last.id])
    assert datetime.now(UTC) - finished_at >= timedelta(seconds=2)


def test_an_enqueue_finds_the_state_folder_in_the_settings_of_the_project(supervisor):
    supervisor.write("pyproject.toml", '[tool.sched]\nstate = "var/state"\n')
    supervisor.state = supervisor.folder / "var/state"
    supervisor.serve("from sched_jobs import job\none = job(name='one')(lambda: 1)", workers=1)
    program = "import os, jobs; del os.environ['SCHED_STATE']; print(jobs.one.enqueue().result())"
    assert supervisor.python(program) == "1\n"
