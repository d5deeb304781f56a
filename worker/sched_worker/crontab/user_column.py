"""A system crontab has a user before each command, which the shell would take for the program.

Nothing in the file marks that column, and the user may have no account here. So it is told by its
neighbour: a word that is no program, followed by one that starts a command.
"""

import os
import pwd
import re
import shutil

from sched_protocol.text import quoted

from .program import ASSIGNMENT, is_launcher

_USER = re.compile(r"[^\W\d][\w.@:\\-]*\$?")
_BUILT_IN = re.compile(
    r"\.|\[\[?|\{|!|\(.*|alias|builtin|case|cd|command|declare|echo|eval|exec|exit|export|false|for|function|"
    r"hash|if|kill|let|printf|pushd|pwd|read|readonly|set|setopt|shopt|source|test|time|trap|true|type|typeset|"
    r"ulimit|umask|unset|until|wait|while"
)
_ACCOUNTS_LIKE_PROGRAMS = {"git", "mail", "man", "mysql", "nginx", "node", "postgres", "root"}
"""These are often both an account and a program, so a machine may have only the program."""
_SUBCOMMANDS = {"clear", "cron", "diff", "exec", "export", "install", "reset", "set", "sync", "test"}
"""These are programs, but as a second word they are more often a part of `docker exec` or the like."""
_DATA = re.compile(r"://|\*|/$|\w\.\w+$")
_SURE_START = re.compile(r"\(?cd |\[ |test -[defx] |[A-Z_]+=|bundle exec ")
_SCRIPT = re.compile(r".*(bin/[^/]+|\.(sh|py|pl|rb|php))")


def check_user_column(command: str, path: str | None) -> str | None:
    """Raise ValueError if the command starts with a user. Returns a notice if that cannot be told."""
    first, *rest = command.split()
    if not rest or not _USER.fullmatch(first) or _BUILT_IN.fullmatch(first) or rest[0][0] in "-<>|&;#":
        return None
    is_account = _is_account(first)
    if is_launcher(first) or shutil.which(first, path=path):
        if (is_account or first in _ACCOUNTS_LIKE_PROGRAMS) and _is_no_argument(first, rest):
            raise ValueError(_refusal(first))
        return None
    if is_account:
        raise ValueError(_refusal(first))
    if _SURE_START.match(" ".join(rest)) or _starts_command(rest[0].strip("'\";"), path):
        raise ValueError(f"{_refusal(first)}. If it is a program, it is not on the PATH: give its full path")
    return f"{quoted(first)} is not a program on the PATH. If it is a user, as in /etc/crontab, remove it"


def _refusal(user: str) -> str:
    return f"{quoted(user)} is a user, as in /etc/crontab: remove it, as lines run as the supervisor's user"


def _starts_command(word: str, path: str | None) -> bool:
    if "/" in word and "=" not in word:
        if os.path.exists(word):
            return _is_executable(word)
        return bool(_SCRIPT.fullmatch(word) or not _DATA.search(word))
    if word in _SUBCOMMANDS:
        return False
    return bool(
        _BUILT_IN.fullmatch(word)
        or ASSIGNMENT.fullmatch(word)
        or word.startswith("$")
        or is_launcher(word)
        or shutil.which(word, path=path)
    )


def _is_no_argument(program: str, words: list[str]) -> bool:
    """Whether the words are a command, and could not be the program's own, as those of `git diff` are."""
    word = words[0]
    if word == program or _SURE_START.match(" ".join(words)) or (is_launcher(word) and word != "bundle"):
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
