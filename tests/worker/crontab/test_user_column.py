"""System crontabs, on a machine whose programs and accounts the test chooses."""

import pwd

import pytest

from sched_worker.crontab.reader import parse_crontab

PROGRAMS = ["git", "mail", "mysql", "node", "postgres", "rsync", "backup", "report"]
ACCOUNTS = ["root", "www-data", "backup"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name in PROGRAMS:
        (tmp_path / name).touch(0o755)
    monkeypatch.setattr(pwd, "getpwnam", dict.fromkeys(ACCOUNTS).__getitem__)

    def parse(command, settings=f"PATH={tmp_path}", below=""):
        return parse_crontab("tab", f"{settings}\n5 4 * * * {command}\n{below}".encode())

    return parse


@pytest.mark.parametrize(
    "command",
    [
        "root unknown-tool --all",
        "www-data unknown-tool",
        "reportbot /bin/true",
        "reportbot\t/opt/not/here.sh",
        "reportbot report --all",
        "reportbot ./run",
        "reportbot $HOME/bin/run",
        "reportbot '/opt/my app/run'",
        "deploy cd /srv && ./run",
        "deploy (cd /srv; ./run)",
        "deploy . /etc/profile; run",
        "deploy [ -x /srv/run ] && /srv/run",
        "deploy test -x /srv/run && /srv/run",
        "deploy if true; then run; fi",
        "deploy RAILS_ENV=production bin/rake",
        "deploy bundle exec rake",
        "Jane.Doe php artisan schedule:run",
        "operator:staff /opt/run",
        "_apt python3 -m tidy",
        "postgres /usr/lib/postgresql/bin/vacuumdb --all",
        "git cd /srv && git gc",
        "git git gc",
        "mail test -x /usr/sbin/tidy && /usr/sbin/tidy",
        "node /usr/bin/node app.js",
        "backup /opt/nightly.sh",
    ],
)
def test_a_user_is_refused_with_or_without_an_account_or_a_program_of_its_name(read, command):
    with pytest.raises(ValueError, match=f"line 2: '{command.split()[0]}' is a user"):
        read(command)


@pytest.mark.parametrize(
    "command",
    [
        "git diff",
        "git bundle create all.bundle --all",
        "mysql test < tidy.sql",
        "mail root",
        "node /srv/bin/app.js",
        "backup /tmp",
        "rsync /opt/run.sh host:",
        "report report",
        "php /srv/cron.php",
        "cd /srv && ./run",
        "source /etc/profile; run",
        "umask 077; run",
        "A=1 /opt/run",
        "/opt/not/here /bin/true",
        "unknown-tool --all",
        "unknown-tool > /dev/null",
        "unknown-tool 2>/dev/null",
        "tidy () { rm -f /tmp/old; }; tidy",
        "mapfile files < list; run",
    ],
)
def test_a_program_is_not_taken_for_a_user(read, command):
    crontab = read(command)
    assert ([line.command for line in crontab.lines], crontab.notices) == ([command], [])


@pytest.mark.parametrize(
    "command",
    ["reportbot unknown-tool", "unknown-tool /tmp", "docker exec shop tidy", "logrotate /not/here.conf"],
)
def test_a_word_that_could_be_either_is_noticed(read, command):
    (notice,) = read(command).notices
    assert f"line 2: '{command.split()[0]}' is not a program on the PATH. If it is a user" in notice


@pytest.mark.parametrize(
    "command",
    [
        "restic backup /srv",
        "unknown-tool $HOME/data",
        "unknown-tool TARGET=all",
        "www-data nightly",
        "mysql mysql < grants.sql",
        "backup /opt/nightly.sh",
    ],
)
def test_a_line_without_a_user_gives_the_others_the_benefit_of_the_doubt(read, command):
    with pytest.raises(ValueError, match="is a user"):
        read(command)
    (notice,) = read(command, below="@daily /opt/run").notices
    assert f"line 2: '{command.split()[0]}' is" in notice


@pytest.mark.parametrize(
    "command", ["root tidy", "deploy cd /srv", "deploy /bin/true", "deploy php cron.php"]
)
def test_a_user_that_was_left_on_one_line_is_refused(read, command):
    with pytest.raises(ValueError, match=r"line 2: .* is a user"):
        read(command, below="@daily /opt/run")


@pytest.mark.parametrize("folder", ["{}", "~/{}"])
def test_the_path_may_be_relative_to_the_home(read, tmp_path, folder):
    settings = f"HOME={tmp_path.parent}\nPATH={folder.format(tmp_path.name)}"
    assert read("report /bin/true", settings).notices == []


def test_a_function_from_the_shells_own_file_is_no_user(read):
    settings = "SHELL=/bin/bash\nBASH_ENV=/srv/functions"
    assert len(read("with_lock /bin/true", settings).lines) == 1
    with pytest.raises(ValueError, match="'www-data' is a user"):
        read("www-data /bin/true", settings)
