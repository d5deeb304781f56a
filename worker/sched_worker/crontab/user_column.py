"""A system crontab has a user before each command, which the shell would take for the program.

Nothing in the file marks that column, and the user may have no account here. So it is told by its
neighbour: a word that is no program, followed by one that starts a command.
"""

import os
import pwd
import re
import shutil
from typing import Literal, NamedTuple

from sched_protocol.text import quoted

from .program import ASSIGNMENT, is_launcher

_USER = re.compile(r"[^\W\d][\w.@:\\-]*\$?")
_BUILT_IN = re.compile(
    r"\.|\[\[?|\{|!|\(.*|alias|builtin|case|cd|command|declare|echo|eval|exec|exit|export|false|for|function|"
    r"hash|if|kill|let|printf|pushd|pwd|read|readonly|set|setopt|shopt|source|test|time|trap|true|type|typeset|"
    r"mapfile|readarray|select|ulimit|umask|unset|until|wait|while"
)
_ACCOUNTS_LIKE_PROGRAMS = {"git", "mail", "man", "mysql", "nginx", "node", "postgres", "root"}
"""These are often both an account and a program, so a machine may have only the program."""
_SUBCOMMANDS = {"clear", "cron", "diff", "exec", "export", "install", "kill", "reset", "set", "sync", "test"}
"""These are programs, but as a second word they are more often a part of `docker exec` or the like."""
_DATA = re.compile(r"^\$|://|\*|/$|\w\.\w+$")
_SURE_START = re.compile(r"\(?cd |\[ |test -[defx] |([A-Z_]+=\S* )+[\w./$]+(\s|$)|bundle exec ")
_NO_COMMAND = re.compile(r"[-|&;#]|\d*[<>]|\(\s*\)")
"""An option, an operator, a redirection or the brackets of a function's definition follow no user."""
_SCRIPT = re.compile(r".*(bin/[^/]+|\.(sh|py|pl|rb|php))")


class Verdict(NamedTuple):
    """A verdict says how much a line's first word looks like a user."""

    word: str
    is_user: Literal["no", "maybe", "likely", "yes"]
    is_program: bool = False

    def check(self, in_user_crontab: bool) -> str | None:
        """Raise ValueError if the word is a user. Returns a notice if that cannot be told."""
        word = quoted(self.word)
        if self.is_user == "yes" or (self.is_user == "likely" and not in_user_crontab):
            raise ValueError(
                f"{word} is a user, as in /etc/crontab: remove it, as lines run as the supervisor's user. "
                "If it is a program, give its full path"
            )
        if self.is_user == "no":
            return None
        doubt = "is taken for a program" if self.is_program else "is not a program on the PATH"
        return f"{word} {doubt}. If it is a user, as in /etc/crontab, remove it"

    @property
    def shows_user_crontab(self) -> bool:
        """A system crontab has a user on every line, so one line without a user speaks for the file."""
        return self.is_user == "no"


def judge_first_word(command: str, settings: dict[str, str]) -> Verdict:
    first, *rest = command.split()
    text = " ".join(rest)
    if not rest or not _USER.fullmatch(first) or _BUILT_IN.fullmatch(first) or _NO_COMMAND.match(text):
        return Verdict(first, "no")
    path = _search_path(settings)
    second = rest[0].strip("'\";")
    is_account = _is_account(first)
    if is_launcher(first) or shutil.which(first, path=path):
        if not is_account and first not in _ACCOUNTS_LIKE_PROGRAMS:
            return Verdict(first, "no")
        if _SURE_START.match(text):
            return Verdict(first, "yes")
        return Verdict(first, "likely" if _is_no_argument(first, second) else "no", is_program=True)
    if first == "root" or _SURE_START.match(text):
        return Verdict(first, "yes")
    if _may_define_commands(settings) and not is_account:
        return Verdict(first, "maybe")
    may_start = _may_start_command(second, path)
    if _starts_command(second) or (is_account and may_start):
        return Verdict(first, "yes")
    return Verdict(first, "likely" if is_account or may_start else "maybe")


def _search_path(settings: dict[str, str]) -> str:
    """A command starts in its home, to which the folders of its PATH may be relative."""
    home = settings.get("HOME", os.path.expanduser("~"))
    folders = settings.get("PATH", os.environ.get("PATH", os.defpath)).split(os.pathsep)
    return os.pathsep.join(os.path.join(home, folder.removeprefix("~/")) for folder in folders)


def _may_define_commands(settings: dict[str, str]) -> bool:
    """Whether the shell reads a file first, from which it may have functions or another PATH."""
    shell = os.path.basename(settings.get("SHELL", "sh"))
    return bool(settings.get("BASH_ENV")) if shell == "bash" else shell not in ("sh", "dash")


def _starts_command(word: str) -> bool:
    if "/" in word and "=" not in word:
        if os.path.exists(word):
            return _is_executable(word)
        return bool(_SCRIPT.fullmatch(word) or not _DATA.search(word))
    return word not in _SUBCOMMANDS and bool(_BUILT_IN.fullmatch(word) or is_launcher(word))


def _may_start_command(word: str, path: str) -> bool:
    """These are as often the argument of a program that has yet to be installed."""
    is_program = word not in _SUBCOMMANDS and shutil.which(word, path=path)
    return bool(is_program or ASSIGNMENT.fullmatch(word) or word.startswith("$"))


def _is_no_argument(program: str, word: str) -> bool:
    """Whether the word starts a command, and would hardly be the program's own, as `diff` is git's."""
    if word == program or re.match(r"[A-Z_]+=", word) or (is_launcher(word) and word != "bundle"):
        return True
    return "/" in word and not is_launcher(program) and bool(_SCRIPT.fullmatch(word) or _is_executable(word))


def _is_executable(file: str) -> bool:
    return os.path.isfile(file) and os.access(file, os.X_OK)


def _is_account(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except (KeyError, UnicodeError):
        return False
    return True
