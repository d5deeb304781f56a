"""How a real supervisor finds the user's code, and what it says when it cannot."""

import sys
import textwrap

import pytest

JOB = "from sched_jobs import job\n@job\ndef work(): return __name__\n"


def hooked(name, more=""):
    return f"""
from sched_jobs import job, on_boot, on_shutdown
{more}
def note(text):
    with open("hooks", "a") as file:
        print(text, file=file)

on_boot(lambda: note("boot {name}"))
on_shutdown(lambda: note("shut {name}"))
job(name="{name}")(lambda: None)
"""


def install(supervisor, **entry_points):
    """Lay out a distribution as pip would, where only this supervisor sees it."""
    entries = "".join(f"{name} = {module}\n" for name, module in entry_points.items())
    supervisor.write(
        "site/plugins-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: plugins\nVersion: 1\n"
    )
    supervisor.write("site/plugins-1.dist-info/entry_points.txt", f"[sched.jobs]\n{entries}")
    supervisor.env["PYTHONPATH"] = str(supervisor.folder / "site")


def names(supervisor):
    return [job.name for job in supervisor.client.jobs()]


def refusal(supervisor, *args):
    supervisor.start(*args, workers=1, wait=False)
    assert supervisor.wait_for_exit() != 0
    return supervisor.log


def test_jobs_come_from_entry_points_modules_and_files_each_once(supervisor):
    for path in ("site/plugin.py", "app/jobs.py", "tools/helper.py"):
        supervisor.write(path, JOB)
    supervisor.write("tools/chores.py", "import helper\n" + JOB)
    install(supervisor, extra="plugin:work")
    supervisor.start(
        "app.jobs", "plugin", "tools/chores.py", "tools/helper.py", "./tools/chores.py", workers=1
    )
    assert names(supervisor) == ["app.jobs.work", "chores.work", "helper.work", "plugin.work"]


def test_a_users_files_shadow_nothing_and_can_still_be_named(supervisor):
    for name in ("worker", "msgspec", "psutil"):
        supervisor.write(f"{name}.py", "raise SystemExit('shadowed')")
    supervisor.write("email.py", "import email.message\n" + JOB)
    supervisor.write("calendar.py", JOB)
    supervisor.start("email.py", "calendar", workers=1)
    assert names(supervisor) == ["email.work"]
    assert supervisor.client.enqueue("email.work").result(60) == "email"
    supervisor.wait_for_log("name it as calendar.py")


@pytest.mark.parametrize(
    ("file", "packages", "module"),
    [
        ("app/chores.py", ["app"], "app.chores"),
        ("app/__init__.py", [], "app"),
        ("src/app/mail/chores.py", ["src/app", "src/app/mail"], "app.mail.chores"),
        ("app/loose/chores.py", ["app"], "app.loose.chores"),
        ("scripts/chores.py", [], "chores"),
        ("chores.py", ["."], "chores"),
    ],
)
def test_a_file_gives_its_jobs_the_names_that_importing_it_would(supervisor, file, packages, module):
    for package in packages:
        supervisor.write(f"{package}/__init__.py", "")
    supervisor.write(file, textwrap.dedent(JOB) + "\nif __name__ == '__main__':\n    print(work.name)\n")

    supervisor.start(file, workers=1)

    assert names(supervisor) == [f"{module}.work"]
    assert supervisor.run(sys.executable, file).stdout == f"{module}.work\n"


def test_a_file_in_a_package_is_imported_once_and_can_import_its_neighbours(supervisor):
    supervisor.write("app/__init__.py", "from . import chores")
    supervisor.write("app/prices.py", "from . import chores")
    supervisor.write("app/chores.py", "from . import prices\n" + textwrap.dedent(JOB))

    supervisor.start("app/chores.py", "app.chores", workers=1)

    assert names(supervisor) == ["app.chores.work"]


def test_hooks_follow_requires_whoever_imported_them_and_shut_down_in_reverse(supervisor):
    supervisor.write("site/api.py", hooked("api", "requires = ['cache']\nimport store.pool, metrics"))
    supervisor.write("site/metrics.py", hooked("metrics"))
    supervisor.write("site/caching.py", hooked("cache", "requires = 'db'"))
    supervisor.write("site/store/jobs.py", "from os import getcwd as requires")
    supervisor.write("site/store/pool.py", hooked("db"))
    supervisor.write("prepare.py", hooked("setup") + "def go(): note('setup called')")
    supervisor.write("last.py", hooked("last", "requires = ('api',)"))
    install(supervisor, api="api", cache="caching", db="store.jobs")
    assert supervisor.start("last", "--setup", "prepare:go", workers=1).stop() == 0
    order = ["setup", "db", "cache", "metrics", "api", "last"]
    assert supervisor.lines("hooks") == [
        "setup called",
        *(f"boot {name}" for name in order),
        *(f"shut {name}" for name in reversed(order)),
    ]


def test_requires_means_the_entry_point_when_a_module_has_its_name_too(supervisor):
    supervisor.write("site/database.py", hooked("database"))
    supervisor.write("site/db.py", hooked("reports", "requires = ['db']"))
    install(supervisor, db="database", reports="db")
    supervisor.start(workers=1)
    assert supervisor.lines("hooks") == ["boot database", "boot reports"]


def test_setup_runs_before_any_job_module_is_imported(supervisor):
    supervisor.write("prepare.py", "ready = False\ndef go():\n    global ready\n    ready = True")
    supervisor.write("site/plugin.py", "import prepare\nassert prepare.ready\n" + JOB)
    install(supervisor, plugin="plugin")
    assert names(supervisor.start("--setup", "prepare:go", workers=1)) == ["plugin.work"]


def test_an_import_error_stops_the_start_with_the_users_frames_alone(supervisor):
    supervisor.write("site/plugin.py", "import helper")
    supervisor.write("helper.py", "\nimport no_such_library")
    install(supervisor, extra="plugin")
    log = refusal(supervisor)
    assert "the entry point extra = plugin: ModuleNotFoundError: No module named 'no_such_library'" in log
    assert 'helper.py", line 2' in log
    assert log.count('File "') == 2


@pytest.mark.parametrize(
    ("files", "args", "causes"),
    [
        ({}, ["absent"], ["No module named 'absent'"]),
        ({}, ["absent.py"], ["absent.py"]),
        ({"a": "def broken(:"}, ["a.py"], ["SyntaxError", "def broken(:"]),
        ({"a": "raise SystemExit(0)"}, ["a"], ["cannot import a: SystemExit"]),
        ({"a": "def go(): 1 / 0"}, ["--setup", "a:go"], ["--setup a:go failed: ZeroDivisionError"]),
        ({"a": "requires = ['db']"}, ["a"], ["a requires 'db', which is neither"]),
        (
            {"a": "requires = ['b']", "b": "requires = ['c']", "c": "requires = ['a']"},
            ["a", "b", "c"],
            ["circular requirement", "a requires b", "b requires c", "c requires a"],
        ),
        (
            {"a": JOB + "@job\ndef work(): ..."},
            ["a"],
            ["two jobs have the name 'a.work'", "a.py:2", "a.py:4"],
        ),
        (
            {"a": JOB, "b": JOB.replace("@job", "@job(aliases=['a.work'])")},
            ["a", "b"],
            ["two jobs have the name 'a.work'", "b.py:2 (as an alias)"],
        ),
        (
            {
                name: "from sched_jobs import Limit\n"
                + JOB.replace("@job", f"@job(limit=Limit('api', rate='{rate}'))")
                for name, rate in (("a", "1/s"), ("b", "2/s"))
            },
            ["a", "b"],
            ["a.work and b.work have different limits with the name 'api'"],
        ),
    ],
)
def test_code_that_cannot_start_stops_the_supervisor_with_the_cause(supervisor, files, args, causes):
    for name, source in files.items():
        supervisor.write(f"{name}.py", source)
    log = refusal(supervisor, *args)
    assert [cause for cause in causes if cause not in log] == []
