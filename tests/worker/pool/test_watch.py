"""`--watch` reloads when a file changes that the workers have loaded."""

import os

from tests.harness import TIMEOUT, wait_until

JOBS = """
    from sched_jobs import job
    from shop import prices

    @job
    def price():
        return prices.PRICE

    @job
    def tax():
        from late import taxes
        return taxes.TAX
"""


def serve(supervisor, *flags):
    supervisor.write("shop/prices.py", "PRICE = 1")
    supervisor.write("late/taxes.py", "TAX = 1")
    return supervisor.serve(JOBS, "--watch", *flags, workers=1, env={"PYTHONDONTWRITEBYTECODE": ""}).client


def wait_for(client, job, value):
    wait_until(lambda: client.enqueue(job).wait(TIMEOUT).result == value)


def test_each_save_of_a_loaded_file_reloads_and_other_files_do_not(supervisor):
    client = serve(supervisor)
    for name in "unused.py", "shop/notes.txt", "late/taxes.py":
        supervisor.write(name, "TAX = 2")

    supervisor.write("shop/prices.py", "PRICE = 2")
    wait_for(client, "jobs.price", 2)
    os.replace(supervisor.write("shop/.prices.swp", "PRICE = 3"), supervisor.folder / "shop/prices.py")
    wait_for(client, "jobs.price", 3)

    assert supervisor.log.count("Reloading") == supervisor.log.count("Reloading, as shop/prices.py")
    assert supervisor.stop() == 0


def test_a_file_that_only_a_job_imports_is_watched_from_then_on(supervisor):
    client = serve(supervisor)
    wait_for(client, "jobs.tax", 1)

    supervisor.write("late/taxes.py", "TAX = 2")

    wait_for(client, "jobs.tax", 2)


def test_the_old_code_serves_until_a_missing_and_then_broken_file_is_mended(supervisor):
    client = serve(supervisor)

    supervisor.write("shop/prices.py", "from helper import PRICE")
    supervisor.wait_for_log("No module named 'helper'")
    supervisor.write("more/numbers.py", "PRICE = (")
    supervisor.write("helper.py", "from more.numbers import PRICE")
    supervisor.wait_for_log("SyntaxError")
    assert client.enqueue("jobs.price").result(TIMEOUT) == 1
    supervisor.write("more/numbers.py", "PRICE = 2")

    wait_for(client, "jobs.price", 2)
    assert not client.health()


def test_a_crontab_is_watched_too(supervisor):
    supervisor.write("lines", "0 0 1 1 * true\n")
    client = serve(supervisor, "--crontab", "lines")

    supervisor.write("lines", "0 0 1 1 * true\n0 0 2 1 * false\n")

    wait_until(lambda: client.status().jobs == 4)


def test_a_missing_package_that_is_then_written_mends_the_code(supervisor):
    client = serve(supervisor)
    supervisor.write("shop/prices.py", "from helpers.money import PRICE")
    supervisor.wait_for_log("No module named 'helpers'")

    supervisor.write("helpers/money.py", "PRICE = 2")

    wait_for(client, "jobs.price", 2)


def test_a_module_that_each_boot_writes_anew_starts_no_endless_reloads(supervisor):
    client = serve(supervisor)
    generates = "import os; open('v.new', 'w').write('V = 1'); os.replace('v.new', 'v.py'); import v\n"

    for price in 2, 3, 4:
        supervisor.write("shop/prices.py", f"{generates}PRICE = {price}")
        wait_for(client, "jobs.price", price)

    assert supervisor.log.count("Reloading, as v.py") <= 1
