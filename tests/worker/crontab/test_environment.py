"""What a command starts with, where the supervisor was given little."""

import os
import pwd

import pytest

from sched_worker.crontab.environment import Environment


def test_a_user_with_no_account_and_no_variables_gets_all_that_cron_promises(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    assert Environment().variables({}) == {
        "HOME": "/",
        "LOGNAME": "54321",
        "PATH": "/bin:/usr/bin",
        "SHELL": "/bin/sh",
        "USER": "54321",
    }


@pytest.mark.parametrize("home", ["", "/no/such/home", os.devnull])
def test_a_home_that_cannot_be_entered_gives_way_to_the_accounts(monkeypatch, home):
    monkeypatch.setenv("HOME", home)
    assert Environment().variables({})["HOME"] == pwd.getpwuid(os.getuid()).pw_dir


def test_lines_start_in_the_home_that_the_supervisor_was_given(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert Environment().folder({}) == Environment().variables({})["HOME"] == str(tmp_path)
