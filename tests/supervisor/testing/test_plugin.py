"""The plugin in a user's own pytest session."""

import os
import subprocess
import sys
from textwrap import dedent


def run_pytest(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(dedent(text))
    command = [sys.executable, "-m", "pytest", "-q", "-rA", "--strict-markers", "-p", "sched"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_a_session_that_never_uses_the_package_imports_none_of_it_even_with_django(tmp_path):
    test = """
        import os, sys
        import django.conf, django.test.utils
        django.conf.settings.configure()
        django.test.utils.setup_test_environment()
        def test_it(tmp_path):
            ours = {name.rpartition(".")[2] for name in sys.modules if name.startswith("sched_")}
            assert ours == {"sched_supervisor", "testing", "plugin", "latecomers"}
            assert "SCHED_UNDER_TEST" not in os.environ
    """
    assert "1 passed" in run_pytest(tmp_path, test_idle=test)


def test_what_surrounds_a_test_with_the_fixture_never_reaches_the_real_supervisor(supervisor, monkeypatch):
    supervisor.serve("from sched_jobs import job\n@job\ndef note(text): ...", workers=1)
    monkeypatch.setenv("SCHED_STATE", str(supervisor.state))
    test = """
        import os, subprocess, sys, threading
        import pytest
        from jobs import note
        from sched_jobs import Client
        from sched_supervisor.testing import current_sched, real_supervisor

        go = threading.Event()
        late = threading.Thread(target=lambda: go.wait(60) and note.enqueue("after its test"))

        def in_subprocess(text, **env):
            source = f"from jobs import note; note.enqueue({text!r}).result(60)"
            subprocess.run([sys.executable, "-c", source], check=True, env=os.environ | env)

        @pytest.fixture(scope="module")
        def wide():
            note.enqueue("of a wider scope")

        @pytest.fixture
        def earlier():
            note.enqueue("before")
            yield
            note.enqueue("after")

        @pytest.mark.parametrize("_", range(2))
        def test_fixtures(wide, earlier, sched, _):
            assert [run.args for run in sched.runs()] == [("before",)]
            assert current_sched() is sched

        def test_threads_and_subprocesses(sched):
            late.start()
            in_subprocess("a subprocess")
            in_subprocess("real: by address", SCHED_ADDRESS=".sched")
            Client(os.environ["SCHED_STATE"]).enqueue("jobs.note", "real: by client")
            with real_supervisor():
                in_subprocess("real: on request")
            assert sched.runs() == []

        def test_asked_for_by_name(request):
            sched = request.getfixturevalue("sched")
            note.enqueue("by name")
            assert sched.drain() == 1

        def test_without_the_fixture():
            go.set()
            late.join()
            note.enqueue("real: no fixture")
            with pytest.raises(RuntimeError, match="no Sched is in use"):
                current_sched()
    """
    assert "5 passed in" in run_pytest(supervisor.folder, test_around=test)
    texts = [supervisor.client.show(run).args[0] for run in supervisor.client.runs()]
    assert texts == ["real: no fixture", "real: on request", "real: by client", "real: by address"]


def test_exceptions_fail_the_test_with_the_jobs_traceback(tmp_path):
    test = """
        from sched_jobs import job
        def test_final(sched):
            job(name="a")(lambda: {}["the key"]).enqueue()
            sched.drain()
        def test_awaiting_retry(sched):
            job(name="a", retry=3)(lambda: 1 / 0).enqueue()
            sched.drain()
    """
    output = run_pytest(tmp_path, test_failing=test)
    assert "2 failed in" in output
    assert "KeyError: 'the key'" in output
    assert "ended before its retry" in output


def test_a_tests_own_failure_is_not_hidden_by_a_job_that_awaits_its_retry(tmp_path):
    test = """
        from sched_jobs import job
        def test_it(sched):
            job(name="a", retry=3)(lambda: 1 / 0).enqueue()
            sched.drain()
            raise LookupError("of the test")
    """
    output = run_pytest(tmp_path, test_failing=test)
    assert "LookupError: of the test" in output
    assert "ended before its retry" not in output


def test_jobs_and_hooks_of_other_tests_stay_out(tmp_path):
    noisy = """
        from sched_jobs import around_run, every, job, on_boot, on_enqueue
        @job(every("1s"))
        def noise(): ...
        @on_boot
        @around_run
        def hook(): raise AssertionError
        on_enqueue(lambda meta: 1 / 0)
    """
    test = """
        import pytest
        from sched_jobs import every, job
        @job(every("1h"))
        def hourly(): ...
        @pytest.mark.parametrize("name", "ab")
        def test_it(sched, name):
            job(every("1h"), name=name)(lambda: None).enqueue()
            sched.advance("1h")
            assert {run.job for run in sched.runs()} == {name, "test_quiet.hourly"}
    """
    assert "2 passed" in run_pytest(tmp_path, test_noisy=noisy, test_quiet=test)


def test_entry_points_are_found_and_booted_for_each_test(tmp_path):
    metadata = tmp_path / "app-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: app\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[sched.jobs]\napp = app\n")
    app = """
        from sched_jobs import daily, job, on_boot, on_shutdown
        story = []
        on_boot(lambda: story.append("boot"))
        on_shutdown(lambda: story.append("shutdown"))
        @job(daily("12:00", tz="UTC"))
        def report(): story.append("report")
    """
    test = """
        import sys
        def test_first(sched):
            sched.advance("1d")
        def test_second(sched):
            sched.advance("1d")
            assert sys.modules["app"].story == ["boot", "report", "shutdown", "boot", "report"]
    """
    assert "2 passed" in run_pytest(tmp_path, app=app, test_app=test)
