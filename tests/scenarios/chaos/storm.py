"""Kill and freeze real workers and supervisors under load, and judge by what the jobs themselves record."""

import os
import re
import signal
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from random import Random
from threading import Lock, Timer

import click
import psutil

from tests.harness import Supervisor, is_alive, processes_in, wait_until

from .scratch import scratch_supervisor
from .storm_workflows import Ended, Workflows, judge_workflows
from .verdict import Verdict, judge

_MIX = {"quick": 90, "slow": 3, "once": 2, "awaits": 3, "parent": 2}
_WORKERS = 4
_KILLS_PER_TEMPLATE_STRIKE = 5
_KEEP_RUNS = 10**9
_QUIET_SECONDS = 0.5


class Storm:
    def __init__(self, supervisor: Supervisor, seed: int, preload: bool = False) -> None:
        self._supervisor = supervisor
        self._random = Random(seed)
        self._preload = preload
        self._evidence = supervisor.folder / "evidence"
        self._kinds: dict[int, str] = {}
        self._numbers: dict[int, int] = {}
        """By run id."""
        self._killed: set[int] = set()
        self._thaws: list[Timer] = []
        self._complaints: list[str] = []
        self._workflows = Workflows(supervisor.client, Random(seed))
        self._feeding = Lock()

    def rage(self, runs: int, worker_kills: int, supervisor_kills: int, freezes: int) -> Verdict:
        supervisor, random = self._supervisor, self._random
        (supervisor.folder / "locks").mkdir()
        source = Path(__file__).with_name("storm_jobs.py").read_text()
        preload = "--preload" if self._preload else "--no-preload"
        supervisor.serve(source, preload, "--keep-runs", _KEEP_RUNS, workers=_WORKERS)
        strikes = [self._kill_worker] * worker_kills + [self._kill_supervisor] * supervisor_kills
        strikes += [self._freeze] * freezes
        if self._preload:
            strikes += [self._strike_template] * (worker_kills // _KILLS_PER_TEMPLATE_STRIKE)
        random.shuffle(strikes)
        with ThreadPoolExecutor(2) as producer:
            for index, strike in enumerate(strikes):
                numbers = range(index, runs, len(strikes))
                # Some rounds have only quick runs, so that the blow falls in the middle of a batch.
                mix = random.choice((_MIX, _MIX, {"quick": 1}))
                kinds = dict(
                    zip(numbers, random.choices([*mix], [*mix.values()], k=len(numbers)), strict=True)
                )
                size = self._evidence.stat().st_size
                enqueued = producer.submit(self._enqueue, kinds)
                fed = producer.submit(self._feed_workflows)
                self._await_work(size)
                strike()
                enqueued.result()
                fed.result()
        for thaw in self._thaws:
            thaw.join()
        return self._settle()

    def _enqueue(self, kinds: dict[int, str]) -> None:
        for kind in _MIX:
            if numbers := [number for number in kinds if kinds[number] == kind]:
                runs = self._supervisor.client.enqueue_many(kind, [(number,) for number in numbers])
                self._numbers |= {run.id: number for run, number in zip(runs, numbers, strict=True)}
        self._kinds |= kinds

    def _feed_workflows(self) -> None:
        with self._feeding:  # Only messages that are sent one after another have an order.
            self._workflows.feed()

    def _await_work(self, size: int) -> None:
        deadline = time.monotonic() + _QUIET_SECONDS
        while self._evidence.stat().st_size == size and time.monotonic() < deadline:
            time.sleep(0.0005)
        time.sleep(self._random.uniform(0, self._random.choice((0.001, 0.01, 0.05))))

    def _busy_worker(self) -> psutil.Process:
        """The one that testified last or, if that is dead, any that has booted."""
        with self._evidence.open("rb") as evidence:
            evidence.seek(max(evidence.seek(0, os.SEEK_END) - 100, 0))
            last = evidence.read().rpartition(b" ")[2].partition(b"-")[0]
        if last.isdigit() and (worker := self._living({int(last)})):
            return worker[0]
        is_serving = wait_until(lambda: self._living(self._supervisor.worker_pids()), what="a booted worker")
        return self._random.choice(is_serving)

    def _living(self, pids: Collection[int]) -> list[psutil.Process]:
        children = psutil.Process(self._supervisor.pid).children()
        return [child for child in children if child.pid in pids and is_alive(child.pid)]

    def _kill_worker(self) -> None:
        worker = self._busy_worker()
        self._killed.add(worker.pid)
        worker.kill()
        wait_until(lambda: not is_alive(worker.pid), what="the worker to die")

    def _kill_supervisor(self) -> None:
        process = psutil.Process(self._supervisor.pid)
        process.suspend()  # so that it starts no worker after they are listed
        self._killed.update(child.pid for child in process.children())
        self._supervisor.kill()
        self._read_log()
        self._feed_workflows()
        self._supervisor.restart()

    def _strike_template(self) -> None:
        """Kill or freeze it, perhaps with its spare, as it is asked for a worker. Nothing here thaws it."""
        self._kill_worker()
        time.sleep(self._random.uniform(0, 0.02))
        *_, latest = re.findall(r"Process (\d+) has preloaded", self._supervisor.log)
        for template in self._living({int(latest)}):
            send = self._random.choice((os.kill, os.killpg))
            send(template.pid, self._random.choice((signal.SIGKILL, signal.SIGSTOP)))

    def _freeze(self) -> None:
        victim = psutil.Process(self._supervisor.pid) if self._random.random() < 0.3 else self._busy_worker()
        victim.suspend()
        self._thaws.append(Timer(self._random.uniform(0.02, 0.6), _thaw, [victim]))
        self._thaws[-1].start()

    def _read_log(self) -> None:
        if "Traceback" in (log := self._supervisor.log):
            self._complaints.append(log[log.index("Traceback") :][:2000])

    def _settle(self) -> Verdict:
        supervisor = self._supervisor

        def is_done() -> bool:
            states = supervisor.client.status().runs
            return not states["queued"] and not states["running"]

        self._workflows.end_all()
        wait_until(is_done, timeout=600, what="the runs to finish")
        ended = self._workflows.read_store()
        failed = {self._numbers.get(run.id) for run in supervisor.client.runs(state="failed")}
        total = sum(supervisor.client.status().runs.values())
        strays = [process for process in processes_in(supervisor.folder) if _is_sleep(process)]
        supervisor.stop()
        self._read_log()
        verdict = judge(supervisor.lines("evidence"), self._kinds, failed, self._killed)
        self._judge_workflows(verdict, ended)
        if total != len(self._kinds) + verdict.workflows + verdict.steps:
            verdict.faults["the store has another number of runs"].append(total)
        for process in {*strays, *processes_in(supervisor.folder)}:
            verdict.faults["process left over"].append(process.pid)
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for complaint in self._complaints:
            verdict.faults["traceback in the supervisor's log"].append(complaint)
        return verdict

    def _judge_workflows(self, verdict: Verdict, ended: dict[int, Ended]) -> None:
        sent = self._workflows.sent
        for fault, number in judge_workflows(self._supervisor.lines("steps"), sent, ended):
            verdict.faults[fault].append(number)
        verdict.workflows = len(ended)
        verdict.steps = sum(len(each.steps) for each in ended.values())
        verdict.messages = sum(len(messages) + 1 for messages in sent.values())
        verdict.messages_in_inbox = self._workflows.left_in_inbox


def _is_sleep(process: psutil.Process) -> bool:
    try:
        return process.name() == "sleep"
    except psutil.NoSuchProcess:
        return False


def _thaw(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.resume()


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--runs", default=100_000)
@click.option("--worker-kills", default=1000)
@click.option("--supervisor-kills", default=100)
@click.option("--freezes", default=200, help="Each is a SIGSTOP of a worker or of the supervisor.")
@click.option("--seed", default=0, help="It sets the order of the blows, but not how processes are timed.")
@click.option("--preload", is_flag=True, help="Fork the workers, and kill and freeze their template too.")
def main(seed: int, preload: bool, **sizes: int) -> None:
    started = time.monotonic()
    with scratch_supervisor() as supervisor:
        verdict = Storm(supervisor, seed, preload).rage(**sizes)
    figures = sizes | {"repeats": verdict.repeats, "at-most-once runs failed": verdict.at_most_once_failures}
    figures |= {"workflows": verdict.workflows, "steps": verdict.steps, "messages": verdict.messages}
    figures["messages left in the inbox"] = verdict.messages_in_inbox
    for name, figure in figures.items():
        click.echo(f"{figure:>9,}  {name.replace('_', ' ')}")
    for fault, subjects in verdict.faults.items():
        click.echo(f"{len(subjects):>9,}  FAULT: {fault}: {subjects[:10]}")
    click.echo(f"{'Failed' if verdict.faults else 'No faults'}, in {time.monotonic() - started:.0f} s")
    raise SystemExit(bool(verdict.faults))


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
