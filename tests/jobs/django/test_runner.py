"""Under Django's test runner with no set-up, all stays in the test."""

import shutil
import sys
from pathlib import Path

import pytest

_MANAGE = """
    import multiprocessing, os, sys
    from django.core.management import execute_from_command_line

    if __name__ == "__main__":
        multiprocessing.set_start_method(os.environ["START_METHOD"])
        execute_from_command_line(sys.argv)
"""


@pytest.fixture
def run_suite(site):
    """It runs a command on the suite, and checks that only the two deliberate runs left the tests."""
    shutil.copytree(Path(__file__).with_name("suite"), site.folder / "suite", dirs_exist_ok=True)
    site.write("manage.py", _MANAGE)
    site.write("renamed.py", _MANAGE)
    site.write("suite_settings.py", "from settings import *\nINSTALLED_APPS += ['suite']")

    def run(*command, start_method="fork"):
        before = len(site.client.runs())
        variables = "DJANGO_SETTINGS_MODULE=suite_settings", f"START_METHOD={start_method}"
        done = site.run("env", *variables, sys.executable, *command, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        assert [site.client.show(each).args for each in site.client.runs()] == [("real",)] * (before + 2)
        assert site.client.schedules() == []

    return run


@pytest.mark.parametrize(
    ("program", "processes", "method"),
    [("manage.py", 1, "fork"), ("renamed.py", 2, "fork"), ("manage.py", 2, "spawn")],
)
def test_a_suite_passes_and_leaves_the_development_supervisor_alone(run_suite, program, processes, method):
    run_suite(program, "test", "suite.cases", "--parallel", processes, start_method=method)


def test_so_it_does_under_pytest_django(site, run_suite):
    source = """
        import atexit, pytest
        from django.db import transaction
        from sched_supervisor.testing import current_sched
        from shop import jobs
        from suite.cases import order, results

        jobs.same.enqueue("on import")
        atexit.register(jobs.same.enqueue, "on exit")

        @pytest.fixture
        def ordered(db):
            order("by a fixture")
            yield
            order("afterwards")

        @pytest.mark.parametrize("_", range(2))
        def test_with_no_set_up(ordered, _):
            with transaction.atomic():
                order("in a block")
            assert results() == ["by a fixture", "in a block"]

        def test_with_the_fixture(ordered, sched):
            assert current_sched() is sched and results() == ["by a fixture"]

        def test_with_no_database():
            assert jobs.same.enqueue(1).result(1) == 1
    """
    site.write("test_functions.py", source)
    run_suite("-m", "pytest", "suite/cases.py", "test_functions.py")


def test_a_test_that_is_the_first_to_import_the_package_has_a_sched_of_its_own(site):
    site.write("bare_settings.py", "SECRET_KEY = 'only for tests'")
    source = """
        import sys

        def test_first():
            assert "sched_jobs" not in sys.modules
            from sched_jobs import job
            from sched_supervisor.testing import current_sched
            job(name="late", retry=2)(lambda: 1 / 0).enqueue()
            current_sched().drain()

        def test_second():
            from sched_jobs import Client
            assert Client().runs() == []
    """
    site.write("test_late.py", source)
    done = site.run(sys.executable, "-m", "pytest", "--ds", "bare_settings", "test_late.py", check=False)
    assert "ended before its retry" in done.stdout
    assert "1 failed, 1 passed" in done.stdout
