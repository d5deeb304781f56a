"""A process that only borrows from the tools for tests is not taken for a test."""

import sys


def test_its_runs_are_real_before_and_after_a_runner_but_not_inside(site):
    source = """
        import unittest
        from shop import jobs

        class Case(unittest.TestCase):
            def test_it(self):
                assert jobs.same.enqueue("in a test").status().state == "queued"
    """
    site.write("test_inner.py", source)
    site.check("""
        import os, sys, unittest
        import pytest, pytest_django.asserts
        from django.core.management import call_command
        from django.test import Client as Browser, utils

        def is_real(text):
            assert "SCHED_UNDER_TEST" not in os.environ
            jobs.same.enqueue(text)

        sys.argv[1:] = ["test"]
        is_real("imports")
        utils.setup_test_environment()
        Browser().get("/nowhere")
        is_real("set-up")
        assert unittest.main("test_inner", argv=["x"], exit=False).result.wasSuccessful()
        utils.teardown_test_environment()
        call_command("test", "test_inner")
        is_real("Django's runner")
        assert pytest.main(["test_inner.py"]) == 0
        is_real("pytest")
    """)
    texts = [site.client.show(run).args[0] for run in site.client.runs()]
    assert texts == ["pytest", "Django's runner", "set-up", "imports"]


def test_a_process_that_inherits_a_tests_isolation_says_so_once(site):
    source = """
        import os, subprocess, sys
        from sched_supervisor.testing import Sched

        child = [sys.executable, "-c", "from sched_jobs import *; Client().jobs(); print(Client().jobs())"]
        with Sched():
            subprocess.run(child)
        subprocess.run(child, env=os.environ | {"SCHED_UNDER_TEST": ""})
    """
    done = site.run(sys.executable, site.write("parent.py", source))
    assert done.stderr.count("its runs stay in memory") == 1
    assert ["shop.jobs.same" in line for line in done.stdout.splitlines()] == [False, True]
