"""`program_of` finds the program that a shell command is there to run, behind what prepares and wraps it.

It only serves to name a line, so a wrong guess does no harm.
"""

import os
import re
import shlex
from contextlib import suppress
from typing import NamedTuple

_LONGEST_COMMAND = 2000
ASSIGNMENT = re.compile(r"\w+=.*")
_SUBSTITUTION = re.compile(r"\$\(\([^()]*\)\)|\$\([^()]*\)|`[^`]*`")
_REDIRECTION = re.compile(r"(?:(?<!\S)\d|&)?[<>]+&?\s*[^\s;&|()'\"]*(?:\"[^\"]*\"(?=\s|$))?")
_KEYWORD = re.compile(r"[!{}]|then|else|do|fi|done")
_PREPARATION = re.compile(
    r"\.|:|\[\[?|test|if|elif|for|while|until|cd|pushd|source|export|set|unset|umask|ulimit|trap|workon|"
    r"sleep|mkdir|echo|date|true|exit|eval|type|which|pgrep|pidof|mountpoint|on_ac_power"
)
_PREPARING_CALL = re.compile(r"command -v .*|(conda|nvm) (activate|use)\b.*|(perl|python\S*) -[ec] .*sleep.*")


class _Launcher(NamedTuple):
    """A launcher runs the program that follows its own options and operands."""

    valued: str = ""
    """Its options that take the next word as their value."""
    operands: int = 0
    script: str = ""
    """A pattern for its option whose value is a shell command."""
    verb: str = ""
    """It launches only with this subcommand."""


_LAUNCHERS = {
    r"(ba|da|z|k|a)?sh": _Launcher("-o -O", script="-[a-z]*c[a-z]*"),
    r"(python|pypy)[\d.]*": _Launcher("-W -X"),
    r"php[\d.]*(-cli)?": _Launcher("-c -d"),
    r"perl|ruby|node|nodejs|Rscript": _Launcher("-I -r --require"),
    r"java": _Launcher("-cp -classpath"),
    r"exec|command|nohup|setsid|time|chronic|cronic|run-one|busybox|npx|uvx": _Launcher(),
    r"env": _Launcher("-u -C --unset --chdir"),
    r"nice|ionice": _Launcher("-n -c --adjustment --class --classdata"),
    r"stdbuf": _Launcher("-i -o -e"),
    r"systemd-cat": _Launcher("-t -p"),
    r"timeout": _Launcher("-s -k --signal --kill-after", operands=1),
    r"chrt|taskset|chroot|setlock|envdir|setuidgid|gosu": _Launcher(operands=1),
    r"flock": _Launcher("-w -E --wait --timeout --conflict-exit-code", operands=1, script="-c|--command"),
    r"sudo|doas": _Launcher("-u -g -D --user --group --chdir"),
    r"su|runuser": _Launcher("-s -g -G --shell --group", operands=1, script="-l?c|--command"),
    r"bundle|rbenv|pyenv": _Launcher(verb="exec"),
    r"uv|poetry|pipenv|pdm|conda": _Launcher(
        "-n -p --name --project --directory --with --python", verb="run"
    ),
}


def program_of(command: str) -> list[str]:
    """The program and its arguments. If the command only prepares, this is its last step."""
    steps = [words for step in _steps(command[:_LONGEST_COMMAND]) if (words := _without_prefixes(step))]
    for words in steps:
        if not _prepares(words) and not _prepares(launched := _launched(words)):
            return launched
    return _launched(steps[-1]) if steps else []


def is_launcher(program: str) -> bool:
    return _launcher(program) is not None


def _steps(command: str) -> list[list[str]]:
    """The words of each simple command, without redirections and substitutions."""
    text = _REDIRECTION.sub(" ", _SUBSTITUTION.sub("", command))
    for closing in ("", "'", '"'):  # A percent sign may have cut the command short inside quotes.
        lexer = shlex.shlex(text + closing, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        steps: list[list[str]] = [[]]
        with suppress(ValueError):
            for word in lexer:
                if re.fullmatch(r"[;&|()]+", word):
                    steps.append([])
                else:
                    steps[-1].append(word)
            return steps
    return [text.split()]


def _without_prefixes(words: list[str]) -> list[str]:
    while words and (ASSIGNMENT.fullmatch(words[0]) or _KEYWORD.fullmatch(words[0])):
        words = words[1:]
    return words


def _prepares(words: list[str]) -> bool:
    program = os.path.basename(words[0])
    return bool(_PREPARATION.fullmatch(program) or _PREPARING_CALL.fullmatch(" ".join([program, *words[1:]])))


def _launcher(program: str) -> _Launcher | None:
    name = os.path.basename(program)
    return next((how for names, how in _LAUNCHERS.items() if re.fullmatch(names, name)), None)


def _launched(words: list[str]) -> list[str]:
    while (launcher := _launcher(words[0])) and (inner := _without_prefixes(_inner(launcher, words[1:]))):
        words = inner
    return words


def _inner(launcher: _Launcher, words: list[str]) -> list[str]:
    """What the launcher runs when it is given these words, if anything."""
    if launcher.verb:
        if words[:1] != [launcher.verb]:
            return []
        words = words[1:]
    operands = launcher.operands
    rest = iter(words)
    for word in rest:
        if launcher.script and re.fullmatch(launcher.script, word):
            return program_of(next((each for each in rest if not each.startswith("-")), ""))
        if word in launcher.valued.split():
            next(rest, None)
        elif word.startswith("-"):
            continue
        elif operands:
            operands -= 1
        else:
            return [] if "(" in word else [word, *rest]  # Inline code is no program's name.
    return []
