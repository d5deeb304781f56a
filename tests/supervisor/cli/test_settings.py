import subprocess
import sys
from pathlib import Path

import click
import pytest

from sched_supervisor.cli.options import settings
from sched_supervisor.cli.supervisor import config_of, main
from sched_supervisor.server.config import Config
from sched_worker.config import Code, PoolConfig
from sched_worker.system.resources import usable_cpus

pytestmark = pytest.mark.usefixtures("folder")

FLAGS = """shop.jobs extra.py --workers 0 --queues a,b --pool mail=2 --pool pdf=1 --threads 3 --async-limit 7
--max-runs 50 --max-memory 1GB --grace 1m30s --setup django:setup --crontab tab --state var --paused
--store postgresql://db/app --keep-runs 5 --keep-for 2d --socket-group www --listen tcp://127.0.0.1:7700
--web 8080 --notify json://a/?to=b,c --notify json://d --log-format JSON --log-level debug"""

VARIABLES = """MODULES=shop.jobs,extra.py WORKERS=0 QUEUES=a,b POOL=mail=2,pdf=1 THREADS=3 ASYNC_LIMIT=7
MAX_RUNS=50 MAX_MEMORY=1GB GRACE=1m30s SETUP=django:setup CRONTAB=tab STATE=var PAUSED=yes
STORE=postgresql://db/app KEEP_RUNS=5 KEEP_FOR=2d SOCKET_GROUP=www LISTEN=tcp://127.0.0.1:7700 WEB=8080
LOG_FORMAT=json LOG_LEVEL=DEBUG"""

TABLE = """[project]
name = "café"

[tool.sched]
modules = ["shop.jobs", "extra.py"]
workers = 0
queues = ["a", "b"]
pool = { mail = 2, pdf = 1 }
threads = 3
async-limit = 7
max_runs = 50
max-memory = "1GB"
grace = 90
setup = "django:setup"
crontab = "tab"
state = "var"
paused = true
store = "postgresql://db/app"
keep-runs = 5
keep-for = "2d"
socket-group = "www"
listen = "tcp://127.0.0.1:7700"
web = 8080
notify = ["json://a/?to=b,c", "json://d"]
log-format = "json"
log-level = "debug"
connect = "tcp://127.0.0.1:7700"
"""

EVERYTHING = Config(
    pool=PoolConfig(
        code=Code(("shop.jobs", "extra.py"), "django:setup", ("tab",)),
        workers=0,
        queues=("a", "b"),
        dedicated={"mail": 2, "pdf": 1},
        threads=3,
        async_limit=7,
        max_runs=50,
        max_memory=2**30,
        grace=90,
    ),
    state="var",
    store="postgresql://db/app",
    paused=True,
    keep_runs=5,
    keep_for=172_800,
    socket_group="www",
    listen="tcp://127.0.0.1:7700",
    web=("127.0.0.1", 8080),
    notify=("json://a/?to=b,c", "json://d"),
    log_format="json",
    log_level="debug",
)


@pytest.fixture(autouse=True)
def crontab(folder):
    (folder / "tab").touch()


def configure(*words):
    return config_of(main.make_context("sched-supervisor", list(words)).params)


def refusal(*words):
    with pytest.raises(click.ClickException) as caught:
        configure(*words)
    assert caught.value.exit_code == 2
    return caught.value.format_message()


def save(text, encoding="utf-8"):
    Path("pyproject.toml").write_bytes(text.encode(encoding))


def test_the_defaults_are_those_of_the_config_with_a_worker_for_each_cpu():
    assert configure() == Config(pool=PoolConfig(workers=usable_cpus()))


def test_every_setting_is_a_flag():
    assert configure(*FLAGS.split()) == EVERYTHING


def test_every_setting_is_a_variable(monkeypatch):
    for pair in VARIABLES.split():
        monkeypatch.setenv(*f"SCHED_{pair}".split("=", 1))
    monkeypatch.setenv("SCHED_NOTIFY", "json://a/?to=b,c json://d")
    assert configure() == EVERYTHING


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(" = ", "\t=  ").replace("\n", "  \n\n  ").rstrip(),
        TABLE.replace("tool.sched", "Tool.Sched").replace("workers", "WORKERS"),
        TABLE.replace("{ mail = 2, pdf = 1 }", '["mail=2", "pdf = 1"]').replace('["a", "b"]', '"a, b"'),
    ],
    ids=["clean", "from Windows", "spacing", "case", "as flags"],
)
def test_every_setting_is_a_key_however_the_file_was_saved(text):
    save(text)
    assert configure() == EVERYTHING


def test_no_flag_lacks_its_key():
    assert {param.name.replace("_", "-") for param in main.params if param.expose_value} <= settings.KEYS


def test_a_flag_beats_a_variable_which_beats_the_file(monkeypatch):
    save("[tool.sched]\nworkers = 1\nthreads = 1\nmax-runs = 1\npaused = true\nmodules = ['a']")
    monkeypatch.setenv("SCHED_WORKERS", "2")
    monkeypatch.setenv("SCHED_THREADS", "2")
    config = configure("--workers", "3", "--no-paused", "b")
    assert (config.pool.workers, config.pool.threads, config.pool.max_runs) == (3, 2, 1)
    assert (config.paused, config.pool.code.modules) == (False, ("b",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "[tool.sched]\nwrokers = 2",
            "Unknown key 'wrokers' in [tool.sched] of pyproject.toml. Did you mean 'workers'",
        ),
        ("[tool.sched]\nzzz = 2", "The keys are: address, async-limit"),
        ("[tool.sched]\nmax-runs = 2\nmax_runs = 3", "'max-runs' stands twice"),
        (
            "[tool.sched]\nworkers = 2.5",
            "'workers' in [tool.sched] of pyproject.toml: it must be a whole number",
        ),
        ("[tool.sched]\nworkers = true", "not 'true'"),
        ("[tool.sched]\nworkers = [2]", "must be one string, number or boolean"),
        ("[tool.sched]\npaused = 'perhaps'", "'paused' in [tool.sched]"),
        ("[tool.sched]\nmodules = [['a']]", "must be a list of strings"),
        ("[[tool.sched]]\nworkers = 2", "must be one table"),
        ("[tool.sched]\nworkers = = 2", "line 2"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(text, cause):
    save(text)
    assert cause in refusal()


def test_a_file_in_another_encoding_is_refused_with_the_remedy():
    save(TABLE, "utf-16")
    assert "Save it as UTF-8" in refusal()


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("SCHED_GRACE", "soon")
    assert "Invalid value for SCHED_GRACE" in refusal()


@pytest.mark.parametrize(
    "words",
    [
        "--workers -1",
        "--threads 0",
        "--pool mail",
        "--pool mail=0",
        "--pool a=1 --pool a=2",
        "--queues a,,b",
        "--max-memory lots",
        "--grace -1s",
        "--setup django",
        "--crontab absent",
        "--web 70000",
        "--web ::1:80",
        "--listen 7700",
        "--lease 1ms",
    ],
)
def test_a_bad_flag_is_named(words):
    assert words.split()[0] in refusal(*words.split())


@pytest.mark.parametrize(
    ("typed", "address"),
    [(":80", ("127.0.0.1", 80)), ("0.0.0.0:0", ("0.0.0.0", 0)), ("[::1]:80", ("::1", 80))],
)
def test_the_dashboard_is_on_loopback_unless_a_host_is_given(typed, address):
    assert configure("--web", typed).web == address


def test_help_works_beside_a_broken_file(capsys):
    save("[tool.sched")
    with pytest.raises(click.exceptions.Exit):
        configure("--help")
    assert "--workers" in capsys.readouterr().out


def test_reading_the_settings_loads_nothing_heavy():
    code = (
        "import sys, sched_supervisor.cli.supervisor as s; s.main.make_context('', []); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"rich", "tomllib", "zmq", "croniter", "asyncio", "importlib.metadata"}.isdisjoint(loaded)
