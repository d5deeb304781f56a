import pytest

from sched_worker.crontab.names import names_of
from sched_worker.crontab.reader import parse_crontab


def names(command):
    (line,) = parse_crontab("tab", f"30 2 * * * {command}".encode()).lines
    return names_of(line)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("/usr/local/bin/backup.sh --all", "backup-sh-all"),
        ("/opt/tidy >> /var/log/tidy.log 2>&1", "tidy"),
        ('/opt/tidy &> "/var/log/my $(date +\\%F).log"', "tidy"),
        ("/opt/tidy # nightly", "tidy"),
        ("cd /srv/shop && ./backup", "backup"),
        ("(cd /srv/shop; ./backup) | logger -t shop", "backup"),
        ("cd / && run-parts --report /etc/cron.hourly", "run-parts-report"),
        ("/bin/bash -l -c 'cd /srv && RAILS_ENV=production bundle exec rake db:tidy'", "rake-db-tidy"),
        ("bash -lc \"source ~/.profile; sh -c '/opt/tidy now'\"", "tidy-now"),
        ("bash -c '/opt/tidy +%F'", "tidy"),
        ("/bin/sh -e /opt/tidy.sh", "tidy-sh"),
        ("DAY=$(date +\\%F) B='x (y)' /opt/tidy", "tidy"),
        (". $HOME/.profile; export A=1; env -u B C=2 /opt/tidy", "tidy"),
        ("nice -n 19 ionice -c 3 nohup /opt/tidy", "tidy"),
        ("/usr/bin/flock -w 0 /tmp/tidy.lock timeout -k 5 55s /opt/tidy", "tidy"),
        ("flock -n /tmp/lock -c 'cd /srv && ./tidy'", "tidy"),
        ("sudo -H -u shop /opt/tidy", "tidy"),
        ("su - shop -s /bin/sh -c '/opt/tidy'", "tidy"),
        ("runuser -u shop -- /opt/tidy", "tidy"),
        ("test -x /opt/renew -a \\! -d /run/x && perl -e 'sleep int(rand(60))' && /opt/renew -q", "renew-q"),
        ("[ -x /opt/tidy ] && if [ ! -d /run/x ]; then /opt/tidy; fi", "tidy"),
        ("command -v tidy > /dev/null && tidy 1", "tidy-1"),
        ("test -e /run/x || { sleep $((RANDOM \\% 60)); /opt/tidy; }", "tidy"),
        ("/srv/.venv/bin/python3.12 -u -m shop.reports", "shop-reports"),
        ("cd /srv && uv run python manage.py clearsessions", "manage-py-clearsessions"),
        ("php -d memory_limit=1G /srv/artisan schedule:run", "artisan-schedule-run"),
        ("java -Xmx1g -jar /opt/report.jar", "report-jar"),
        ("python3 -c 'print(1)'", "python3-c-print"),
        ("/usr/bin/uv cache prune", "uv-cache-prune"),
        ("cd /srv && echo alive > beat", "echo-alive"),
        ("sh -c 'date >> beat'", "date"),
        ("echo tidy | /usr/bin/psql shop", "psql-shop"),
        ("A=1;", "line"),
        ("sudo", "sudo"),
    ],
)
def test_a_line_is_named_after_its_program(command, words):
    assert names(command)[0].rpartition("-")[0] == f"crontab.{words}"


def test_the_former_name_is_the_one_that_the_first_release_gave():
    assert names("cd /srv && ./backup") == ("crontab.backup-3ffca085", "crontab.cd-srv-backup-3ffca085")
