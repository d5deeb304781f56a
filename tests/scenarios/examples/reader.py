"""A reader follows a page from top to bottom, and checks that it sees what the page shows.

| A block | The reader |
|---|---|
| That starts with `# NAME` or `# NAME, continued` | Writes that file, or adds to it |
| `diff` that starts with `# NAME` | Puts the `+` lines in place of the `-` lines |
| `sh` | Runs each line. A server is left running, as in a terminal of its own. |
| `console` | Runs each `$` line, and compares what it prints |
| `pycon` | Types it into a new Python |

In output, `...` stands for any text, and so do times and durations. Other blocks are only shown.
"""

import doctest
import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.harness import TIMEOUT, code_blocks, wait_until

FILE_NAME = re.compile(r"# (\w[\w/]*\.\w+)(, continued)?\n")
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\((just now|\w+ ago)\)|\bin \d+[dh]\w*|\b\d[\d.]*m?s\b"
    r"|\b[0-9a-f]{32}-0\b"
)
ONLY_LOOKS = re.compile(r"sched (show|runs|logs|jobs|why|failures|health)\b|sort |curl -s \S+$")
CHANGES_THE_MACHINE = ("pip ", "sudo ", "git ", "scripts/")
"""These are not run. test_installed.py has the installs and the demo."""


def follow(page, supervisor, replacements=()):
    with ExitStack() as servers:
        reader = Reader(supervisor, servers)
        for language, text in code_blocks(page):
            for old, new in replacements:
                text = text.replace(old, new)
            reader.take(language, text)
    assert reader.outputs_checked, "the page shows no output"


class Reader:
    def __init__(self, supervisor, servers):
        self.outputs_checked = 0
        self._supervisor = supervisor
        self._servers = servers
        self._web_address = None
        self._is_watching = False
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        supervisor.env |= {"PATH": path, "TZ": "UTC", "PYTHONUNBUFFERED": "1", "SENTRY_DSN": ""}

    def take(self, language, text):
        if name := FILE_NAME.match(text):
            self._save(self._supervisor.folder / name[1], language, text[name.end() :], is_continued=name[2])
        elif language == "sh":
            for line in text.splitlines():
                self._type(line)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                self._run(command, shown)
        elif language == "pycon":
            type_into_python(self._supervisor, text)
            self.outputs_checked += 1
        else:
            assert language != "python", f"no file is named for:\n{text}"

    def _save(self, path, language, text, is_continued):
        if language == "diff":
            lines = text.splitlines(keepends=True)
            old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
            assert path.read_text().count(old) == 1
            text = path.read_text().replace(old, new)
        elif is_continued:
            text = f"{path.read_text()}\n{text}"
        reloads = self._supervisor.log.count("Reloaded")
        self._supervisor.write(path, text)
        if self._is_watching:
            wait_until(lambda: self._supervisor.log.count("Reloaded") > reloads, what="a reload")

    def _type(self, line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "export":
            self._supervisor.env |= dict(argument.split("=", 1) for argument in arguments)
        elif program == "sched-supervisor":
            self._is_watching = "--watch" in arguments
            self._supervisor.start(*("0" if argument == "8080" else argument for argument in arguments))
        elif program == "uvicorn":
            self._web_address = self._servers.enter_context(uvicorn(self._supervisor, *arguments))
        elif not line.startswith(CHANGES_THE_MACHINE):
            self._supervisor.run("sh", "-c", line)

    def _run(self, command, shown):
        if self._web_address:
            command = command.replace("localhost:8000", self._web_address)
        expected = VARYING.sub("...", shown).strip()
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        done = None

        def prints_what_is_shown():
            nonlocal done
            done = self._supervisor.run("sh", "-c", f"exec 2>&1; {command}", check=False)
            return doctest.OutputChecker().check_output(expected, done.stdout.strip(), flags)

        # A person types more slowly than the jobs run, so a command that only looks is tried again.
        is_as_shown = False
        with suppress(AssertionError):
            is_as_shown = wait_until(prints_what_is_shown, TIMEOUT if ONLY_LOOKS.match(command) else 0)
        assert is_as_shown, f"$ {command}\n{done.stdout}\nThe page shows:\n{shown}"
        assert (done.returncode != 0) == bool(re.search(r"^Error:", shown, re.MULTILINE)), command
        self.outputs_checked += 1


def type_into_python(supervisor, session):
    path = supervisor.write("session.txt", session)
    done = supervisor.run(sys.executable, "-m", "doctest", "-o", "ELLIPSIS", path, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def uvicorn(supervisor, app):
    """Serves the app from the supervisor's folder, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = sys.executable, "-m", "uvicorn", app, "--no-access-log", "--fd", str(listener.fileno())
        server = subprocess.Popen(
            command, cwd=supervisor.folder, env=supervisor.env, pass_fds=[listener.fileno()]
        )
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.terminate()
            server.wait(TIMEOUT)
