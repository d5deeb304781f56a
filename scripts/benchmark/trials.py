"""Running trials: each has a fresh folder, server and interpreter."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmark import syncs
from benchmark.processes import BenchError, kill_tree, spawn
from benchmark.servers import SERVERS
from benchmark.systems import SYSTEMS

TIMEOUT_SECONDS = 1800
SETTING_PREFIXES = ("SCHED_", "DBOS_", "FLEXIQ_")


@dataclass(frozen=True)
class Trial:
    """One workload on one system. Rows that name equal trials share the measurement."""

    system: str
    workload: str  # "module.function" in benchmark.workloads
    settings: dict = field(default_factory=dict)  # the workload's keyword arguments
    sync_delay: float | None = None  # seconds; None leaves the shim out
    label: str | None = None  # in place of the system's

    @property
    def key(self):
        delay = [] if self.sync_delay is None else [f"sync_delay={self.sync_delay}"]
        settings = [f"{name}={value}" for name, value in self.settings.items()]
        return " ".join([self.system, self.workload, *settings, *delay])

    @property
    def name(self):
        return self.label or SYSTEMS[self.system].label


def run_interleaved(trials, repeat, scratch):
    """Yield (key, figures). Each round runs every trial once, so that drift hits all systems alike."""
    distinct = list({trial.key: trial for trial in trials}.values())
    for round_number in range(repeat):
        for trial in reversed(distinct) if round_number % 2 else distinct:
            yield trial.key, run(trial, scratch)


def run(trial, scratch):
    """Return the trial's figures, or an "error" that names the folder with its logs."""
    folder = Path(tempfile.mkdtemp(prefix=f"bench-{trial.system}-", dir=scratch)).resolve()
    folder.chmod(0o755)  # PostgreSQL may run as another user
    try:
        figures = _measure(trial, folder)
    except (BenchError, subprocess.SubprocessError) as error:
        figures = {"error": f"{error} (logs: {folder})"}
        _remove_all_but_logs(folder)
    except KeyboardInterrupt:
        shutil.rmtree(folder)
        raise
    else:
        shutil.rmtree(folder)
    return figures


def _remove_all_but_logs(folder):
    for path in folder.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.suffix != ".log":
            path.unlink()


def _environment(trial, folder):
    # The user's own variables would change the defaults, or point at a real supervisor or service.
    env = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
    env |= {"BENCH_FOLDER": str(folder), "SCHED_STATE": str(folder / "state")} | SYSTEMS[trial.system].env
    if trial.sync_delay is not None:
        env |= syncs.shim_environment(folder, trial.sync_delay)
    return env


def _measure(trial, folder):
    system, env = SYSTEMS[trial.system], _environment(trial, folder)
    with SERVERS[system.server](folder, env) as (url, server_pid):
        os.sync()  # or the last trial's writes would be flushed on this one's time
        background = psutil.cpu_percent(interval=0.1)
        order = json.dumps([system.adapter, server_pid, trial.workload, trial.settings])
        command = [sys.executable, "-m", "benchmark.rig", order]
        process = spawn(command, folder / "rig.log", cwd=folder, env=env | {"BENCH_SERVER_URL": url})
        try:
            process.wait(TIMEOUT_SECONDS)
        finally:
            kill_tree(process)
    if process.returncode:
        lines = (folder / "rig.log").read_text(errors="replace").splitlines()
        raise BenchError(lines[-1] if lines else f"the trial exited with status {process.returncode}")
    return json.loads((folder / "figures.json").read_text()) | {"background_cpu_percent": background}
