"""A command starts with the variables that cron promises, in its user's home."""

import os
import pwd

from sched_protocol.postgres_urls import postgres_url

_SECRETS = {"SCHED_STORE", "SCHED_KEY", "SCHED_NOTIFY", "SCHED_WEB_TOKEN"}


class Environment:
    """Make it before the user's code changes the process's variables or its working directory."""

    def __init__(self) -> None:
        user, self.home = _account()
        if can_enter(given_home := os.environ.get("HOME", "")):
            self.home = given_home
        self._working_directory = os.getcwd()
        # A command could print the supervisor's secrets into the history.
        harmless = {name: value for name, value in os.environ.items() if not _is_secret(name, value)}
        promised = {"SHELL": "/bin/sh", "HOME": self.home, "LOGNAME": user, "USER": user}
        self._variables = {"PATH": os.defpath} | harmless | promised

    def variables(self, settings: dict[str, str]) -> dict[str, str]:
        return self._variables | settings | {"LOGNAME": self._variables["LOGNAME"]}

    def folder(self, settings: dict[str, str]) -> str:
        """Where a command starts. The users of services and containers often have no home."""
        return settings.get("HOME", self.home if can_enter(self.home) else self._working_directory)


def can_enter(folder: str) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.X_OK)


def _is_secret(name: str, value: str) -> bool:
    return name in _SECRETS or (name == "SCHED_ADDRESS" and postgres_url(value) is not None)


def _account() -> tuple[str, str]:
    """The user's name and home."""
    try:
        account = pwd.getpwuid(os.getuid())
    except KeyError:  # A container may run under any number.
        return str(os.getuid()), "/"
    return account.pw_name, account.pw_dir
