from tests.harness import TIMEOUT

CONNECTS_AT_IMPORT = """
import os, sqlite3, time
from sched_jobs import job

connection = sqlite3.connect("app.db")
opened_in = os.getpid()
with open("opened", "a") as opened:
    print(opened_in, file=opened)

@job(name="query")
def query():
    connection.execute("SELECT 1")
    open(f"busy-{os.getpid()}", "w").close()
    while sum(name.startswith("busy-") for name in os.listdir()) < 2:
        time.sleep(0.01)
    return opened_in, os.getpid()
"""


def test_each_worker_has_its_own_connection_from_import_and_the_supervisor_has_none(supervisor):
    runs = supervisor.serve(CONNECTS_AT_IMPORT).client.enqueue_many("query", [(), ()])

    workers = sorted(supervisor.worker_pids())
    assert sorted(run.result(TIMEOUT) for run in runs) == [(pid, pid) for pid in workers]
    assert sorted(map(int, supervisor.lines("opened"))) == workers
