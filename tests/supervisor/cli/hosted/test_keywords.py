import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from sched_supervisor import Supervisor
from sched_supervisor.cli.hosted.keywords import Keywords, config_from
from sched_supervisor.cli.supervisor import config_of, main

pytestmark = pytest.mark.usefixtures("folder")


def test_every_flag_is_a_typed_keyword():
    assert {param.name for param in main.params if param.expose_value} == {
        *Keywords.__annotations__,
        "modules",
    }


def test_keywords_take_python_values_and_mean_what_the_flags_mean():
    Path("tab").touch()
    keywords = Keywords(
        workers=0,
        queues=("a", "b"),
        pool={"mail": 2},
        max_memory="1GB",
        grace=timedelta(minutes=1.5),
        crontab=Path("tab"),
        state=Path("var"),
        paused=True,
        web=8080,
    )
    flags = """shop.jobs extra.py --workers 0 --queues a,b --pool mail=2 --max-memory 1GB --grace 1m30s
    --crontab tab --state var --paused --web 8080"""
    expected = config_of(main.make_context("", flags.split()).params)
    assert config_from(["shop.jobs", Path("extra.py")], keywords) == expected


def test_a_keyword_beats_a_variable_which_beats_the_file(monkeypatch):
    Path("pyproject.toml").write_text("[tool.sched]\nworkers = 1\nthreads = 1\nmax-runs = 1\nmodules = ['a']")
    for name, value in {"WORKERS": "2", "THREADS": "2", "PAUSED": "1", "NOTIFY": "json://a"}.items():
        monkeypatch.setenv(f"SCHED_{name}", value)
    config = config_from([], Keywords(workers=3, threads=None, paused=False, notify=[]))
    assert (config.pool.workers, config.pool.threads, config.pool.max_runs) == (3, 2, 1)
    assert (config.pool.code.modules, config.paused, config.notify) == (("a",), False, ())
    assert config_from([], {}).pool.workers == 2


@pytest.mark.parametrize(
    ("keywords", "kind", "cause"),
    [
        ({"wrokers": 2}, TypeError, "Did you mean 'workers'"),
        ({"workers": 2.5}, ValueError, "for workers: it must be a whole number"),
        ({"max_runs": True}, ValueError, "for max_runs: it must be a whole number"),
        ({"workers": [2]}, ValueError, "workers must be one string, number or boolean"),
        ({"pool": {"mail": 0}}, ValueError, "for pool: it must be QUEUE=N"),
        ({"crontab": "absent"}, ValueError, "for crontab: File 'absent' does not exist"),
    ],
)
def test_a_bad_keyword_is_named(keywords, kind, cause):
    with pytest.raises(kind, match=cause):
        Supervisor(**keywords)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("SCHED_GRACE", "soon")
    with pytest.raises(ValueError, match="Invalid value for SCHED_GRACE"):
        Supervisor()


def test_the_package_imports_nothing_until_asked_and_the_host_never_loads_the_server():
    code = """import sys, sched_supervisor; print(*sys.modules)
sched_supervisor.Supervisor(); print(*sys.modules)"""
    bare, used = map(str.split, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines())
    assert [name for name in bare if name.startswith(("sched_", "click"))] == ["sched_supervisor"]
    assert {"zmq", "sched_supervisor.engine", "sched_supervisor.store"}.isdisjoint(used)
