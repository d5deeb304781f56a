"""Crontab files, as people have them."""

import os
import re

import pytest

from sched_protocol.durations import DAY
from sched_protocol.schedules import cron
from sched_worker.crontab.reader import Line, read_crontab

CLEAN = "# nightly\nA=1\n30 2 * * 1-5 echo one\n@daily echo two\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "crontab"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_crontab(str(path))

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", " \t\n\n  \t"),
        "\t# nightly\n A = '1'\n30\t2  *\t \t* 1-5\techo one\n@daily\t echo two",
        CLEAN.replace("30 2", "30\u00a02"),
        CLEAN.replace("nightly", "nächtlich").encode("latin-1"),
    ],
)
def test_however_a_file_is_saved_it_reads_like_a_clean_one(read, text):
    assert read(text).lines == [
        Line(cron("30 2 * * 1-5"), "echo one", "", {"A": "1"}),
        Line(cron("@daily"), "echo two", "", {"A": "1"}),
    ]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("A=b", "b"),
        ("A = b c  ", "b c"),
        ('A="  b "', "  b "),
        ("A = 'b\"c'", 'b"c'),
        ('"A"=b', "b"),
        ("A=", ""),
        ('A=""', ""),
        ("A=b=c # d", "b=c # d"),
        ("A=100%", "100%"),
        ("A=$HOME/b", "$HOME/b"),
    ],
)
def test_a_setting_is_the_environment_of_the_lines_below(read, setting, value):
    above, below = read(f"@daily a\n{setting}\n@daily b\nA=later").lines
    assert (above.environment, below.environment) == ({}, {"A": value})


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        ("VAR=1 run --x=2", "VAR=1 run --x=2", ""),
        ("run  # not a comment", "run  # not a comment", ""),
        (r"date +\%F", "date +%F", ""),
        (r"printf 'a\n' \\ b", r"printf 'a\n' \\ b", ""),
        ("cat%one%two", "cat", "one\ntwo\n"),
        ("cat%one%%two%", "cat", "one\n\ntwo\n"),
        (r"cat%100\%", "cat", "100%\n"),
        ("echo 'a%b'", "echo 'a", "b'\n"),
        (r"echo \\%b", "echo \\\\", "b\n"),
        ("7z a logs.7z logs", "7z a logs.7z logs", ""),
        ("mail -s hello ops%text", "mail -s hello ops", "text\n"),
        ("sync && echo done", "sync && echo done", ""),
    ],
)
def test_a_percent_sign_starts_the_input_and_all_else_is_the_command(read, written, command, stdin):
    (line,) = read(f"* * * * * {written}").lines
    assert (line.command, line.stdin) == (command, stdin)


@pytest.mark.parametrize(
    "when", ["09,39 * * * *", "5-55/10 * * * *", "0 0 L * *", "0/5 * LW * ?", "@weekly", "@HOURLY"]
)
def test_times_are_those_of_cron(read, when):
    assert read(f"{when} run").lines[0].schedule == cron(when)


def test_the_command_chooses_the_values_of_h(read):
    first, other, moved = (line.schedule for line in read("H H * * * a\nH H * * * b\nX=1\nH H * * * a").lines)
    assert first == moved != other
    assert "H" not in first.expr


def test_cron_tz_is_the_zone_of_the_schedules_below_and_tz_is_not(read):
    lines = read("TZ=Asia/Tokyo\n@daily a\nCRON_TZ=Europe/Berlin\n@daily b\nCRON_TZ=\n@daily c").lines
    assert [line.schedule.tz for line in lines] == [None, "Europe/Berlin", None]
    assert lines[0].environment == {"TZ": "Asia/Tokyo"}


@pytest.mark.parametrize("value", ["Asia/Tokyo", ":Asia/Tokyo", ":/usr/share/zoneinfo/Asia/Tokyo", "JST-9"])
def test_cron_tz_takes_the_forms_of_tz(read, value):
    (line,) = read(f"CRON_TZ={value}\n0 9 * * * run").lines
    assert line.schedule.first_slot(1) == DAY


def test_bytes_of_another_encoding_reach_the_shell_unchanged(read):
    assert os.fsencode(read(b"@daily cat caf\xe9").lines[0].command) == b"cat caf\xe9"


def test_settings_that_do_less_than_expected_are_noticed(read):
    mail, path, delay = read('MAILTO=ops\nMAILTO=""\nPATH=$PATH:/opt\nRANDOM_DELAY=5').notices
    assert re.search("line 1: MAILTO=ops sends no mail.*--notify", mail)
    assert re.search("line 3: .*PATH are not expanded", path)
    assert "line 4: RANDOM_DELAY" in delay


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("~ * * * * run", "is random, and would change at each start: write 'H * * * *'"),
        ("0 0 $ * * run", "write '0 0 L * *'"),
        ("0 0 * * * -n run", "flags such as '-n'"),
        ("-0 0 * * * run", "minute"),
        ("61 * * * * run", "minute must be 0 to 59"),
        ("0 0 30 2 * run", "never"),
        ("0 0 * * run it", "weekday"),
        ("0 0 * * *", "and a command"),
        ("@daily", "and a command"),
        ("@daily %text", "no command before the %"),
        ("@every 5m run", "the macros are"),
        ("0 0 12 * * * run", "sixth time field"),
        ("0 0 12 * * MON-FRI run", "sixth time field"),
        ("0 0 12 ? * MON#2 run", "sixth time field"),
        ("0 9 * * ? * run", "sixth time field"),
        ("17 * * * * root cd /", "'root' is a user"),
        ("17 * * * * nobody /srv/run", "'nobody' is a user"),
        ("export A=1", "expected NAME=value"),
        ("A='b' # c", "must end with it"),
        ("CRON_TZ=Mars/Olympus", "unknown time zone"),
        ("SHELL=/no/such/shell", "not a program"),
    ],
)
def test_anything_else_is_refused_with_its_line_and_cause(read, line, cause):
    with pytest.raises(ValueError, match=f"crontab, line 3: .*{re.escape(cause)}"):
        read(f"# first\r\n\r\n{line}\r\n@daily fine")


def test_every_bad_line_is_reported_at_once(read):
    with pytest.raises(ValueError, match=r"line 1: .*\n.*line 3: "):
        read("bad\n@daily fine\nworse")


def test_utf_16_is_refused_by_name(read):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        read(CLEAN.encode("utf-16"))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent: No such file"):
        read_crontab(str(tmp_path / "absent"))
