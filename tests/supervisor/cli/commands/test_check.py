"""These start processes, as `sched check` imports job modules."""

import pytest

JOBS = """
from sched_jobs import daily, job, on_boot
print("noise")

@on_boot
def boot():
    raise SystemExit("a hook was called")

@job(daily("02:30", tz="Asia/Tokyo"))
def nightly(): ...
"""


def test_it_lists_the_jobs_of_the_projects_settings(supervisor):
    supervisor.write("jobs.py", JOBS)
    supervisor.write("pyproject.toml", "[tool.sched]\nmodules = ['jobs.py']")
    jobs = {job["name"]: job for job in supervisor.json("check")}
    assert jobs["jobs.nightly"]["description"] == "At 02:30 (Asia/Tokyo)"
    assert jobs["jobs.nightly"]["next_at"].endswith("T17:30:00+00:00")


def test_a_module_that_sets_the_zone_moves_no_slot(supervisor):
    moving = "import os, time\nos.environ['TZ'] = 'Asia/Tokyo'\ntime.tzset()"
    supervisor.write("jobs.py", moving + JOBS.replace(', tz="Asia/Tokyo"', ""))
    supervisor.env["TZ"] = "UTC"
    jobs = {job["name"]: job for job in supervisor.json("check", "jobs")}
    assert jobs["jobs.nightly"]["next_at"].endswith("T02:30:00+00:00")


def test_it_shows_what_it_understood_of_a_crontab(supervisor):
    supervisor.write("tab", 'MAILTO=ops\nA = "b c"\n*/5 * * * * cat -n%hello\n@reboot true')
    done = supervisor.sched("check", "--crontab", "tab")
    shown = " ".join(done.stdout.split())
    assert r"Every 5 minutes Command: cat -n Input: hello\n Settings: MAILTO=ops A='b c' Next:" in shown
    assert "Each time the supervisor starts Command: true" in shown
    assert "MAILTO=ops sends no mail" in done.stderr


@pytest.mark.parametrize(
    ("name", "text", "words", "code", "cause"),
    [
        ("jobs.py", "import absent_module", ["jobs"], 1, "No module named 'absent_module'"),
        ("tab", "\n61 * * * * true", ["--crontab", "tab"], 1, "tab, line 2"),
        ("pyproject.toml", "[tool.sched]\ngrace = 'soon'", [], 2, "'grace' in [tool.sched]"),
    ],
)
def test_it_fails_with_the_cause(supervisor, name, text, words, code, cause):
    supervisor.write(name, text)
    done = supervisor.sched("check", *words, check=False)
    assert done.returncode == code
    assert cause in done.stderr
