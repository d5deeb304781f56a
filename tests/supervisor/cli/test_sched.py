import re
import sys
from importlib.metadata import version
from pathlib import Path

import click
import pytest

from sched_supervisor.cli import supervisor
from sched_supervisor.cli.sched import main
from tests.harness import ROOT, program

REFERENCE = ROOT / "docs/reference/commands.md"


def test_the_version_is_the_distributions(cli):
    assert cli("--version").stdout == f"sched-supervisor {version('sched-supervisor')}\n"


def test_every_command_is_in_the_help_and_has_its_own(cli):
    overview = cli("--help").stdout
    for name in main.list_commands(click.Context(main)):
        assert f"\n  {name} " in overview
        assert cli(name, "-h").stdout.startswith(f"Usage: sched {name} ")


def test_the_reference_has_every_command_and_every_flag_of_the_supervisor():
    words = set(re.findall(r"`([\w-]+)", REFERENCE.read_text()))
    flags = {param.opts[0] for param in supervisor.main.params if isinstance(param, click.Option)}
    assert flags | set(main.list_commands(click.Context(main))) <= words


def test_a_misspelt_command_gets_a_suggestion(cli):
    assert "Did you mean 'status'" in cli("stauts", code=2).stderr


def test_a_flag_beats_a_variable_which_beats_the_file(cli, folder, monkeypatch):
    def looked_in(*words):
        return Path(re.search(r"state folder (\S+)\. ", cli(*words, code=3).stderr)[1]).name

    assert looked_in("jobs") == ".sched"
    (folder / "pyproject.toml").write_text("[tool.sched]\nstate = 'key'")
    assert looked_in("jobs") == "key"
    monkeypatch.setenv("SCHED_STATE", "variable")
    assert looked_in("run", "some.job") == "variable"
    assert looked_in("--state", "flag", "runs", "--state", "failed") == "flag"
    assert looked_in("schedule", "list", "--state", "flag") == "flag"


def test_a_misspelt_key_does_not_lead_to_another_supervisor(cli, folder):
    (folder / "pyproject.toml").write_text("[tool.sched]\nstat = 'var'")
    assert "Unknown key 'stat'" in cli("stop", code=2).stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("sched rel", "reload"), ("sched why jobs.ye", "jobs.yearly"), ("sched pause --queue m", "mail")],
)
def test_bash_completes_commands_jobs_and_queues(served, typed, offered):
    script = f"""eval "$(sched completion bash)"; COMP_WORDS=({typed}); COMP_CWORD={len(typed.split()) - 1}
        _sched_completion sched; echo "${{COMPREPLY[@]}}" """
    assert served.run(
        "bash", "-c", f'PATH="$0:$PATH"; {script}', Path(program("sched")).parent
    ).stdout.split() == [offered]


def test_a_listing_in_a_pipe_loads_nothing_heavy(served):
    traced = served.run(sys.executable, "-X", "importtime", program("sched"), "jobs").stderr
    loaded = {line.split()[-1] for line in traced.splitlines()}
    assert "sched_jobs" in loaded
    assert {"rich", "tomllib", "zmq", "croniter", "asyncio", "sqlite3", "psutil"}.isdisjoint(loaded)
