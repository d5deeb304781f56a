"""The supervisor among users, folders, containers and service managers."""

import json
import os
import re
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from sched_jobs import Client
from tests.harness import TIMEOUT, documented, program, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be another user, or PID 1")
STRANGER = 54321

AS_STRANGER = """
    import os
    from sched_jobs import Client
    client = Client()
    client.enqueue("jobs.identify").result(60)  # the interpreter's own files may be closed to a stranger
    if os.fork():
        os.wait()
        raise SystemExit
    os.setgroups([]), os.setgid({group}), os.setuid({user})
    for action in (
        lambda: client.enqueue("jobs.identify").result(60),
        client.runs,
        lambda: client.cancel(job="jobs.identify"),
        lambda: client.delete(job="jobs.identify"),
        client.pause,
        client.stop,
        lambda: open(os.environ["SCHED_STATE"] + "/sched.db"),
    ):
        try:
            action()
            print("allowed")
        except PermissionError:
            print("refused")
"""


def test_the_state_is_for_its_owner_alone(running):
    running.client.enqueue("jobs.identify").result(60)
    files = [running.state, *running.state.glob("*"), *running.state.glob("workers/*.*[lt]")]
    assert [path.name for path in files if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@needs_root
@pytest.mark.parametrize(("group", "verdicts"), [(STRANGER, 3), (STRANGER + 1, 0)])
def test_a_socket_group_may_enqueue_read_and_cancel_but_not_administer(host, group, verdicts):
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        host.state = Path(public, "state")
        host.start("jobs", "--state", host.state, "--socket-group", STRANGER)
        printed = host.python(AS_STRANGER.format(user=STRANGER, group=group))
        assert printed.split() == ["allowed"] * verdicts + ["refused"] * (7 - verdicts)
        assert host.stop() == 0


@needs_root
def test_a_socket_group_keeps_its_access_under_the_documented_unit(host):
    unit = dict(re.findall(r"^(\w+)=(.*)", "".join(documented("how-to/deploying.md", "ini")), re.MULTILINE))
    gid = STRANGER if unit.get("Group") == "www-data" else 0

    def prepare_as_systemd_does():
        """It does so before each command of a unit, as systemd.exec(5) says of StateDirectory."""
        host.state.mkdir(exist_ok=True)
        host.state.chmod(int(unit["StateDirectoryMode"], 8))
        if host.state.stat().st_gid != gid:
            for path in host.state, *host.state.rglob("*"):
                os.chown(path, -1, gid)

    def open_to_the_group():
        found = {path.name: path.stat() for path in (host.state, *host.state.iterdir())}
        return {name for name, each in found.items() if each.st_gid == STRANGER and each.st_mode & 0o070}

    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        host.state = Path(public, "state")
        prepare_as_systemd_does()
        as_group = "setpriv", "--regid", str(gid), "--groups", f"0,{STRANGER}"
        host.start("jobs", "--state", host.state, "--socket-group", STRANGER, prefix=as_group)
        shared = open_to_the_group()
        assert all(name in ("state", "group.sock") or name.startswith("inbox.") for name in shared)

        prepare_as_systemd_does()
        host.sched("reload")
        assert host.python(AS_STRANGER.format(user=STRANGER, group=STRANGER)).startswith("allowed")
        assert host.stop() == 0
        prepare_as_systemd_does()
        assert open_to_the_group() | {"group.sock"} == shared


@pytest.mark.parametrize(("mode", "is_warned"), [(0o700, True), (0o710, False)])
def test_a_unit_that_would_shut_out_the_socket_group_is_warned_of(host, mode, is_warned):
    host.state.mkdir(mode)
    host.start("jobs", "--socket-group", os.getgid(), workers=0, env={"STATE_DIRECTORY": str(host.state)})
    assert ("StateDirectoryMode=0710" in host.log) == is_warned


def test_an_unknown_socket_group_is_named(host):
    host.start("jobs", "--socket-group", "no-such-group", wait=False)
    assert host.wait_for_exit() == 1
    assert "no group named no-such-group" in host.log


def test_a_state_folder_with_a_very_long_path_works(host):
    host.state = host.folder.joinpath(*["deep" * 20] * 4)
    host.start("jobs", "--state", host.state)
    host.client.reload()
    assert host.client.enqueue("jobs.identify").result(60)[1] == 1


@needs_root
def test_as_pid_1_it_reaps_orphans_and_obeys_sigterm(supervisor):
    code = """
        import os
        from sched_jobs import job
        @job
        def orphan():
            os.system("(sleep 0.05 &)")
            return os.getppid()
    """
    supervisor.serve(code, prefix=["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"])
    assert supervisor.client.enqueue("jobs.orphan").result(60) == 1
    (init,) = psutil.Process(supervisor.pid).children()
    wait_until(lambda: len(init.children()) == 2)
    init.terminate()
    assert supervisor.wait_for_exit() == 0


def test_systemd_hears_of_readiness_life_and_the_stop(host):
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{short}/notify")
        manager.settimeout(TIMEOUT)
        messages = iter(lambda: manager.recv(100).decode(), None)
        host.start("jobs", env={"NOTIFY_SOCKET": f"{short}/notify", "WATCHDOG_USEC": "600000"}, wait=False)
        assert "READY=1" in messages
        assert host.client.status().ready
        assert "WATCHDOG=1" in messages
        host.process.terminate()
        assert "STOPPING=1" in messages


def test_the_log_starts_with_the_state_folder_the_jobs_and_their_slots(host):
    host.start("jobs", env={"TICK": "1h"})
    host.wait_for_log("Ready")
    first, second, *rest = host.log.splitlines()
    assert first.endswith(str(host.state))
    assert second.endswith("(new)")
    assert any("jobs.tick: every 1h, next at 20" in line for line in rest)
    host.stop()
    host.restart().wait_for_log("Ready")
    assert "(new)" not in host.log


def test_with_no_jobs_the_log_says_how_to_register_some(supervisor):
    supervisor.start().wait_for_log('[project.entry-points."sched.jobs"]')


LOUD = """
    from sched_jobs import job
    @job
    def say(text, times=1):
        print(text * times)
        raise ValueError(text)
"""


def test_a_jobs_text_cannot_steer_the_terminal_or_forge_a_record(supervisor):
    supervisor.serve(LOUD).client.enqueue("jobs.say", "\x1b[2J\n2030-01-01 00:00:00 INFO forged")
    supervisor.wait_for_log("failed")
    assert "\x1b" not in supervisor.log
    assert not any(line.startswith("2030") for line in supervisor.log.splitlines())


def test_json_logs_are_one_object_a_line(supervisor):
    run = supervisor.serve(LOUD, "--log-format", "json").client.enqueue("jobs.say", "two\nlines")
    run.wait(60)
    supervisor.stop()
    records = [json.loads(line) for line in supervisor.log.splitlines()]
    assert [record.get("event") for record in records if record.get("run") == run.id] == [
        "started",
        None,
        "failed",
    ]


def test_a_log_that_nobody_reads_holds_up_no_job(supervisor):
    supervisor.write("jobs.py", LOUD)
    command = [program("sched-supervisor"), "jobs", "--workers", "1"]
    with subprocess.Popen(
        command, cwd=supervisor.folder, env=supervisor.env, stderr=subprocess.PIPE
    ) as process:
        try:
            client = Client(supervisor.state, timeout=TIMEOUT)
            wait_until(lambda: client.status().ready)
            runs = client.enqueue_many("jobs.say", [("x", 200_000)] * 5)
            assert {run.wait(60).state for run in runs} == {"failed"}
        finally:
            process.kill()
