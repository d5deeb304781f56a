"""Crontab lines under a real supervisor."""

import os
import pwd
import signal
import sys
import time
from datetime import UTC, datetime

import pytest

from sched_jobs import InvalidArguments, ReloadFailed
from sched_protocol.durations import DAY, HOUR
from tests.harness import TIMEOUT, is_alive, wait_until

RARELY = "0 0 29 2 *"
NEW_YEAR = datetime(2040, 1, 1, tzinfo=UTC).timestamp()
UNTIL_RELEASED = "until [ -e released ]; do sleep 0.05; done"


def write(supervisor, *lines):
    supervisor.write("crontab", "\n".join([f"HOME={supervisor.folder}", *lines]))


def start(supervisor, *lines, args=(), env=None):
    write(supervisor, *lines)
    return supervisor.start("--crontab", "crontab", *args, workers=1, env=env).client


def names(client):
    return {job.spec.summary: job.name for job in client.jobs()}


def run(client, command):
    return client.enqueue(
        next(name for summary, name in names(client).items() if summary.startswith(command))
    )


def output(run):
    run.wait(TIMEOUT)
    return "".join(chunk.text for chunk in run.logs())


def pids(supervisor, count):
    wait_until(lambda: len(supervisor.lines("pids")) == count)
    return [int(line) for line in supervisor.lines("pids")]


def test_a_line_runs_with_its_settings_input_and_shell_and_its_output_is_kept(supervisor):
    supervisor.env["SHELL"] = "/bin/false"
    (supervisor.folder / "home").mkdir()
    client = start(
        supervisor,
        "MAILTO=ops@example.org",
        "GREETING = 'hello  there'",
        rf'{RARELY} echo "$GREETING" $SHELL 5\% # ignored',
        rf"{RARELY} cat; printf 'caf\303\251 \377' >&2%one%two",
        "SHELL=bash",
        f"HOME={supervisor.folder}/home",
        f"{RARELY} pwd; echo ${{BASH_VERSION:+bash}}; cat",
    )
    assert output(run(client, "echo")) == "hello  there /bin/sh 5%\n"
    assert output(run(client, "cat")) == "one\ntwo\ncafé \\xff"
    assert output(run(client, "pwd")) == f"{supervisor.folder}/home\nbash\n"
    assert "line 2: MAILTO=ops@example.org sends no mail" in supervisor.log


def test_a_failure_has_its_status_and_last_line_and_harms_no_worker(supervisor):
    client = start(
        supervisor,
        f"{RARELY} echo first; echo disk full >&2; exit 3",
        f"{RARELY} kill -9 0",
        "HOME=/no/such/home",
        f"{RARELY} true",
    )
    workers = supervisor.worker_pids()
    failed, killed, homeless = (run(client, command).wait(TIMEOUT) for command in ("echo", "kill", "true"))
    assert (failed.state, failed.attempts) == ("failed", 1)
    assert failed.error == "the command exited with status 3: disk full"
    assert "ended by signal 9" in killed.error
    assert "set HOME=" in homeless.error
    assert supervisor.worker_pids() == workers


def test_ten_lines_start_at_midnight_and_overlap_while_the_only_worker_is_busy(supervisor, set_clock):
    def go_to_just_before_midnight(day):
        set_clock(int(NEW_YEAR + day * DAY - 2 - time.time()))
        client.status()  # wakes the supervisor, which then sees the clock

    set_clock(int(NEW_YEAR - HOUR - time.time()))
    supervisor.write("jobs.py", "import time, sched_jobs\n@sched_jobs.job\ndef hog(): time.sleep(600)")
    lines = [f"0 0 * * * echo {number}; echo $$ >> pids; {UNTIL_RELEASED}" for number in range(10)]
    client = start(supervisor, "CRON_TZ=UTC", *lines, args=["jobs"])
    hog = client.enqueue("jobs.hog")
    wait_until(lambda: hog.status().state == "running")

    go_to_just_before_midnight(0)
    pids(supervisor, 10)
    go_to_just_before_midnight(3)
    assert all(map(is_alive, pids(supervisor, 20)))
    started = [each for each in client.runs(state="running") if each.id != hog.id]
    slots = sorted(each.scheduled_for.timestamp() for each in started)
    assert slots == [NEW_YEAR] * 10 + [NEW_YEAR + 3 * DAY] * 10  # and none for the nights between
    supervisor.write("released", "")
    outputs = sorted(output(client.get(each.id)) for each in started)
    assert outputs == [f"{number // 2}\n" for number in range(20)]


def test_a_command_inherits_neither_secrets_nor_what_the_users_code_sets(supervisor):
    supervisor.write("prepare.py", "import os\ndef go(): os.environ.update(TZ='America/Chicago', LATE='1')")
    env = {
        "TZ": "Asia/Tokyo",
        "SCHED_STORE": "",
        "SCHED_ADDRESS": "postgresql://shop:secret@/app",
        "SCHED_KEY": "k",
        "SCHED_NOTIFY": "",
        "SCHED_WEB_TOKEN": "t",
    }
    client = start(supervisor, f"{RARELY} env", args=["--setup", "prepare:go"], env=env)
    seen = dict(line.partition("=")[::2] for line in output(run(client, "env")).splitlines())
    assert (seen["TZ"], seen["SCHED_STATE"]) == ("Asia/Tokyo", str(supervisor.state))
    assert seen.keys() & {*env, "LATE"} == {"TZ"}


def test_a_command_has_the_name_of_its_user_whatever_was_inherited_or_set(supervisor):
    client = start(supervisor, "LOGNAME=set", f"{RARELY} echo $LOGNAME $USER", env={"USER": "inherited"})
    assert output(run(client, "echo")).split() == [pwd.getpwuid(os.getuid()).pw_name] * 2
    assert "line 2: as under cron, LOGNAME cannot be set" in supervisor.log


def test_the_lines_of_a_user_without_a_home_start_in_the_working_directory(supervisor):
    account = (
        "import pwd\npwd.getpwuid = lambda id: pwd.struct_passwd(['shop', '', id, 0, '', '/no/home', ''])"
    )
    site = supervisor.write("site/sitecustomize.py", account).parent
    supervisor.write("crontab", f"{RARELY} echo $LOGNAME $HOME; pwd")
    supervisor.start("--crontab", "crontab", workers=0, env={"HOME": "/no/home", "PYTHONPATH": str(site)})
    assert output(run(supervisor.client, "echo")) == f"shop /no/home\n{supervisor.folder}\n"
    assert "cannot enter the home folder /no/home" in supervisor.log


def test_lines_are_scheduled_in_zones_that_posix_rules_spell_out(supervisor):
    lines = "0 9 * * * echo local", "CRON_TZ=<+03>-3", "0 9 * * * echo own"
    client = start(supervisor, *lines, env={"TZ": "UTC0"})
    hours = {job.spec.summary: job.next_at.astimezone(UTC).hour for job in client.jobs()}
    assert hours == {"echo local": 9, "echo own": 6}
    assert "09:00:00+00:00" in supervisor.sched("next", names(client)["echo local"]).stdout


def test_a_replacement_worker_has_the_lines_of_the_last_good_reload(supervisor):
    def replace_workers_and_run():
        dead = set(supervisor.worker_pids())
        for pid in dead:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: len(set(supervisor.worker_pids()) - dead) == 2)
        return output(run(client, "echo"))

    client = start(supervisor, "DB=old", f"{RARELY} echo $DB")
    write(supervisor, "DB=new", f"{RARELY} echo $DB")
    assert replace_workers_and_run() == "old\n"
    client.reload()
    (supervisor.folder / "crontab").unlink()
    with pytest.raises(ReloadFailed, match="cannot read the crontab"):
        client.reload()
    assert replace_workers_and_run() == "new\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text(f"# {os.urandom(100_000).hex()}"), "too long"),
    ],
)
def test_a_file_that_cannot_be_taken_stops_the_start(supervisor, make, cause):
    make(supervisor.folder / "crontab")
    assert supervisor.start("--crontab", "crontab", wait=False).wait_for_exit() != 0
    assert cause in supervisor.log
    assert "Traceback" not in supervisor.log


def test_cancelling_ends_every_process_of_that_command_and_no_other(supervisor):
    supervisor.write(
        "spawn.sh",
        f"""
        trap 'echo cleaned up; exit' TERM
        (trap '' TERM; exec env -i sleep 600) & echo $! >> pids
        ({sys.executable} -c "
        import os, time
        os.setsid()
        print(os.getpid(), file=open('pids', 'a'), flush=True)
        time.sleep(600)" > /dev/null 2>&1 &)
        echo $$ >> pids
        wait
        """,
    )
    client = start(supervisor, f"{RARELY} . ./spawn.sh", f"{RARELY} {UNTIL_RELEASED}")
    bystander, doomed = run(client, "until"), run(client, ".")
    family = pids(supervisor, 3)
    doomed.cancel()
    assert doomed.wait(TIMEOUT).state == "cancelled"
    assert not any(map(is_alive, family))
    assert "cleaned up" in output(doomed)
    supervisor.write("released", "")
    assert bystander.wait(TIMEOUT).state == "succeeded"


@pytest.mark.parametrize("victim", ["worker", "supervisor", "command"])
def test_a_crash_ends_the_command_and_does_not_run_it_twice(supervisor, victim):
    client = start(supervisor, f"{RARELY} echo $$ >> pids; exec sleep 600", args=["--grace", "10ms"])
    line = run(client, "echo")
    (command,) = pids(supervisor, 1)
    if victim == "worker":
        os.kill(next(worker.pid for worker in client.workers() if worker.runs), signal.SIGKILL)
    elif victim == "supervisor":
        supervisor.kill()
        supervisor.restart()
    else:
        supervisor.stop()  # which kills it at the end of the grace
        supervisor.restart()
    status = line.wait(TIMEOUT)
    assert (status.state, status.attempts) == ("failed", 1)
    assert not is_alive(command)


def test_a_reload_keeps_the_names_of_moved_lines_and_refuses_a_bad_file(supervisor):
    lines = [f"{RARELY} echo one", f"DB=a\n{RARELY} echo $DB\nDB=", f"DB=b\n{RARELY} echo $DB\nDB="]
    client = start(supervisor, *lines)
    before = {job.name: output(client.enqueue(job.name)) for job in client.jobs()}
    assert sorted(before.values()) == ["a\n", "b\n", "one\n"]

    write(supervisor, "# moved", f"{RARELY} echo new", *reversed(lines))
    client.reload()
    assert {name: output(client.enqueue(name)) for name in before} == before

    write(supervisor, "0 0 * * * -n true")
    with pytest.raises(ReloadFailed, match="crontab, line 2: flags"):
        client.reload()
    assert output(run(client, "echo new")) == "new\n"


def test_a_line_keeps_the_history_and_the_slot_that_it_had_under_its_former_name(supervisor):
    former = "crontab.cd-srv-backup-3ffca085"
    supervisor.write(
        "former.py",
        f"from sched_jobs import cron, job\njob(cron('30 2 * * *'), name={former!r})(lambda: None)",
    )
    client = supervisor.start("former.py", workers=1).client
    earlier = client.enqueue(former)
    earlier.wait(TIMEOUT)
    (schedule,) = client.schedules()
    supervisor.stop()

    client = start(supervisor, "30 2 * * * cd /srv && ./backup")
    assert [job.name for job in client.jobs()] == ["crontab.backup-3ffca085"]
    assert earlier.id in [each.id for each in client.runs(job="crontab.backup-3ffca085")]
    assert [each.anchor for each in client.schedules()] == [schedule.anchor]


def test_reboot_runs_at_each_start_and_not_at_a_reload(supervisor):
    client = start(supervisor, "@reboot echo $$ >> pids")
    wait_until(lambda: client.runs(state="succeeded"))
    write(supervisor, "@reboot echo $$ >> pids", "@REBOOT echo $$ >> pids # added")
    client.reload()
    assert len(client.runs()) == 1
    assert [job.next_at for job in client.jobs()] == [None, None]
    supervisor.stop()
    supervisor.restart()
    pids(supervisor, 3)
    assert len(client.runs()) == 3


def test_no_request_can_supply_a_command(supervisor):
    client = start(supervisor, f"{RARELY} true")
    (name,) = names(client).values()
    with pytest.raises(InvalidArguments):
        client.enqueue(name, "touch intruded")
    with pytest.raises(InvalidArguments):
        client.enqueue(name, line="touch intruded")
    assert client.runs() == []


def test_a_bad_line_stops_the_start_and_fails_the_check(supervisor):
    write(supervisor, "@daily true", "~ * * * * true")
    supervisor.start("--crontab", "crontab", workers=1, wait=False)
    assert supervisor.wait_for_exit() != 0
    assert "crontab, line 3:" in supervisor.log
    check = supervisor.sched("check", "--crontab", "crontab", check=False)
    assert check.returncode != 0
    assert "crontab, line 3:" in check.stdout + check.stderr
