"""These clients start workflows, send them their messages, and cancel, retry and delete them."""

from itertools import count

from sched_protocol import requests
from sched_protocol.values import pack, pack_call

from .broken import require
from .clients import Clients
from .observer import Observer
from .workflow_rows import WorkflowRows
from .workflows import FLOW, NEWS, SOLO, draw_script, messages_for


class WorkflowClients:
    def __init__(self, observer: Observer, clients: Clients, rows: WorkflowRows) -> None:
        self._world = observer.world
        self._observer = observer
        self._clients = clients
        self._rows = rows
        self._serial = count(1)
        self._acknowledged: list[int] = []

    def start(self) -> None:
        random = self._world.random
        name = f"w{next(self._serial)}"
        job = random.choice((FLOW, FLOW, SOLO)).name
        script = draw_script(random)
        stored = self._observer.stories.stored

        def acknowledged(run: int) -> None:
            self._world.record("acknowledged", f"{name} as {run}: {script}")
            require(stored.get(name) == run, f"workflow {run} was acknowledged, then lost")
            self._acknowledged.append(run)
            address = random.choice(({"run": run}, {"key": (job, name)}))
            sends = [requests.Send(NEWS, pack(n, "it"), **address) for n in range(messages_for(script))]
            self._clients.send_in_order(name, sends, lambda: self._check_gone(run))

        def check_pruned() -> None:
            require(name in stored, "a request in the inbox was lost")
            self._check_gone(stored[name])

        call = pack_call((name, script), {})
        enqueue = requests.Enqueue(job, [call], requests.Declared(), requests.Options(unique=name))
        self._clients.request(enqueue, acknowledged, if_unknown=check_pruned)

    def cancel(self) -> None:
        """A second cancel or a retry may follow close behind."""
        if run := self._some_workflow():
            self._change("cancel", run)
            if then := self._world.random.choice((None, "cancel", "retry", "retry")):
                self._world.after(self._world.random.choice((0.01, 0.3, 2)), self._change, then, run)

    def retry(self) -> None:
        for run in self._acknowledged[-4:]:
            self._change("retry", run)

    def delete(self) -> None:
        if run := self._some_workflow():
            self._change("delete", run)

    def disturb_a_step(self) -> None:
        if steps := [run for run, row in self._rows.rows.items() if row.workflow][-5:]:
            self._change(self._world.random.choice(("cancel", "delete")), self._world.random.choice(steps))

    def _some_workflow(self) -> int | None:
        return self._world.random.choice(self._acknowledged[-3:] or [None])

    def _change(self, action: requests.Action, run: int) -> None:
        if not (row := self._rows.rows.get(run)):
            return
        self._world.record(f"{action} a {'step' if row.workflow else 'workflow'}", run)
        self._observer.stories.asked_of(row.token)[action] += 1
        self._observer.runs[run].cancelled |= action == "cancel"
        if action == "delete":
            self._rows.deleted.add(run)
        change = requests.ChangeRuns(action, requests.Selector(ids=(run,)))
        self._clients.request(change, if_unknown=lambda: self._check_gone(run))

    def _check_gone(self, run: int) -> None:
        require(run not in self._rows.rows, f"run {run} is said to be unknown")
