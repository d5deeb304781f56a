"""The reader parses a user crontab as cron does. docs/reference/crontab.md lists the forms."""

import re
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from sched_protocol.schedules import AtStart, Cron, cron
from sched_protocol.schedules.zones import zone_in_variable
from sched_protocol.text import quoted

from .copies import content_of
from .user_column import Verdict, judge_first_word

_SETTING = re.compile(r"""(?P<quote>["']?)(?P<name>[^\W\d][\w.-]*)(?P=quote)\s*=\s*(?P<value>.*)""")
_SIXTH_FIELD = re.compile(r"([\d*?][\d*?,/-]*|((sun|mon|tue|wed|thu|fri|sat)[,-]?)+)(L|#\d)?", re.IGNORECASE)


class Line(NamedTuple):
    schedule: Cron | AtStart
    command: str
    stdin: str
    environment: dict[str, str]
    """The settings above the line."""


class Crontab(NamedTuple):
    lines: list[Line]
    notices: list[str]


def read_crontab(path: str) -> Crontab:
    return parse_crontab(path, content_of(path))


def parse_crontab(path: str, content: bytes) -> Crontab:
    """Raises ValueError, with the number and the cause of every line that it refuses."""
    text = content.decode("utf-8-sig", "surrogateescape")  # Other bytes reach the shell as they are.
    if "\0" in text:
        raise ValueError(f"the crontab {path} has NUL bytes, as UTF-16 does: save it as UTF-8")
    lines = []
    notices: dict[int, str | None] = {}
    refusals: dict[int, str] = {}
    verdicts: dict[int, Verdict] = {}
    environment: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        try:
            if setting := _SETTING.fullmatch(line):
                name = setting["name"]
                value = _unquoted(setting["value"])
                _check_setting(name, value)
                environment = environment | {name: value}
                notices[number] = _notice(name, value)
            elif line and not line.startswith("#"):
                lines.append(_read_line(line, environment))
                verdicts[number] = judge_first_word(lines[-1].command, environment)
        except ValueError as error:
            refusals[number] = str(error)
    is_user_crontab = any(verdict.shows_user_crontab for verdict in verdicts.values())
    for number, verdict in verdicts.items():
        try:
            notices[number] = verdict.check(is_user_crontab)
        except ValueError as error:
            refusals[number] = str(error)
    if refusals:
        raise ValueError("\n".join(_by_line(path, refusals)))
    return Crontab(lines, _by_line(path, notices))


def _by_line(path: str, remarks: Mapping[int, str | None]) -> list[str]:
    return [f"{path}, line {number}: {text}" for number, text in sorted(remarks.items()) if text]


def _unquoted(value: str) -> str:
    if not value.startswith(("'", '"')):
        return value
    if len(value) == 1 or value[-1] != value[0]:
        raise ValueError(f"a value that starts with {value[0]} must end with it; a setting takes no comment")
    return value[1:-1]


def _check_setting(name: str, value: str) -> None:
    if name == "CRON_TZ" and value:
        zone_in_variable(value)
    if name == "SHELL" and not shutil.which(value):
        raise ValueError(f"SHELL is {quoted(value)}, which is not a program on this machine")


def _notice(name: str, value: str) -> str | None:
    if name == "MAILTO" and value:
        return (
            f"MAILTO={value} sends no mail. Failures go to the log, to `sched runs --state failed` "
            "and to each --notify URL, which may be a mailto:// one; output goes to `sched logs RUN`"
        )
    if name == "LOGNAME":
        return "as under cron, LOGNAME cannot be set: it names the supervisor's user"
    if name == "RANDOM_DELAY":
        return "RANDOM_DELAY delays nothing: lines start on time"
    if re.search(r"\$[{A-Z]", value):
        return f"as under cron, variables in the value of {name} are not expanded"
    return None


def _read_line(line: str, environment: dict[str, str]) -> Line:
    count = 1 if line.startswith("@") else 5
    words = line.split(maxsplit=count)
    if len(words) <= count:
        raise ValueError("expected NAME=value, or five time fields (or a macro such as @daily) and a command")
    when = " ".join(words[:count])
    tz = zone_in_variable(value) if (value := environment.get("CRON_TZ")) else None
    command, *stdin = _split_at_percent_signs(words[count])
    _check_command(command, environment)
    # The line's name depends on its times, so its command chooses the values of H.
    schedule = AtStart() if when.lower() == "@reboot" else cron(when, tz).spread_by(command)
    text = "\n".join(stdin)
    return Line(schedule, command, text.removesuffix("\n") + "\n" if text else "", environment)


def _split_at_percent_signs(text: str) -> list[str]:
    parts = [""]
    for token in re.findall(r"\\.|.", text):
        if token == "%":
            parts.append("")
        else:
            parts[-1] += "%" if token == r"\%" else token
    return parts


def _check_command(command: str, environment: dict[str, str]) -> None:
    """Refuse the forms of other crons, which the shell would take for a program's name."""
    first, *rest = command.split() or [""]
    if not first:
        raise ValueError("there is no command before the %")
    if first.startswith("-"):
        raise ValueError(f"flags such as {quoted(first)} are not supported: remove it")
    if rest and _SIXTH_FIELD.fullmatch(first) and not shutil.which(first, path=environment.get("PATH")):
        raise ValueError(
            f"{quoted(first)} is a sixth time field, but a crontab has five: no seconds, no year"
        )
