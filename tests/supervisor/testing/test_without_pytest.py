"""`with Sched()` serves unittest and plain scripts."""

import sys

CASES = """
    import sys, unittest
    from sched_jobs import every, job
    from sched_supervisor.testing import Sched

    @job(every("1m"))
    def tick_NAME():
        pass

    class Base(unittest.TestCase):
        def setUp(self):
            self.sched = self.enterContext(Sched())

    class Cases(Base):
        def test_a_only_this_files_schedules_fire(self):
            job(every("1m"), name="local")(lambda: None)
            self.sched.advance("1m")
            self.assertEqual({run.job for run in self.sched.runs()}, {f"{__name__}.tick_NAME", "local"})

        def test_b_an_earlier_tests_schedule_does_not(self):
            self.assertEqual(self.sched.advance("1m"), 1)
            self.assertNotIn("pytest", sys.modules)
"""


def test_each_unittest_case_has_its_own_engine_and_jobs(supervisor):
    for name in "one", "two":
        supervisor.write(f"test_{name}.py", CASES.replace("NAME", name))

    assert "Ran 4 tests" in supervisor.run(sys.executable, "-m", "unittest").stderr


def test_the_end_of_the_block_raises_an_error_that_awaits_its_retry(supervisor):
    script = """if True:
        from sched_jobs import job
        from sched_supervisor.testing import Sched

        with Sched() as sched:
            job(name="flaky", retry=2)(lambda: 1 / 0).enqueue()
            print(sched.drain())
    """

    done = supervisor.run(sys.executable, "-c", script, check=False)

    assert (done.returncode, done.stdout) == (1, "1\n")
    assert "ZeroDivisionError" in done.stderr
