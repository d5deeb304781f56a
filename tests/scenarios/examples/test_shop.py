"""The example shop, under a real Uvicorn, with orders arriving over HTTP."""

import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import sqlalchemy

from tests.harness import ROOT, TIMEOUT, wait_until
from tests.scenarios.examples.reader import uvicorn

ADDRESS = {"name": "Tea Room", "city": "Leeds"}
CUSTOMERS = 4


@pytest.fixture
def shop(supervisor):
    shutil.copytree(ROOT / "examples/fastapi", supervisor.folder, dirs_exist_ok=True)
    supervisor.env["DATABASE_URL"] = f"sqlite:///{supervisor.folder}/shop.db?timeout={TIMEOUT}"
    return supervisor


@contextmanager
def serving(shop, app):
    with uvicorn(shop, app) as address, httpx.Client(base_url=f"http://{address}", timeout=TIMEOUT) as web:
        yield web


def order(web, sku="tea", quantity=1):
    """The warehouse packs it at once."""
    placed = web.post("/orders", json={"sku": sku, "quantity": quantity, "address": ADDRESS})
    if placed.is_success:
        web.post(f"/orders/{placed.json()['id']}/packed", json={"boxes": ["A", "B"]}).raise_for_status()
    return placed


def stored_orders(shop):
    engine = sqlalchemy.create_engine(shop.env["DATABASE_URL"], poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return connection.exec_driver_sql("SELECT id, state, run FROM orders ORDER BY id").all()


@pytest.mark.parametrize("database", ["sqlite", "postgres", "postgres with the store"])
def test_no_order_fails_or_is_forgotten_through_a_kill_of_the_supervisor(shop, database, request):
    store = []
    if database != "sqlite":
        url = request.getfixturevalue("postgres_url")
        shop.env["DATABASE_URL"] = url.replace("://", "+psycopg://")
        store = ["--store", shop.env["DATABASE_URL"]] if "store" in database else []
    shop.run(sys.executable, "-m", "shop.database")
    shop.start("shop.jobs", *store)
    responses = []
    closing_time = threading.Event()

    def keep_ordering(web):
        while not closing_time.is_set():
            responses.extend([order(web), order(web, "teapot", quantity=4)])

    def wait_for_more_orders():
        count = len(responses)
        wait_until(lambda: len(responses) >= count + 40, what="more orders")

    with serving(shop, "shop.app:app") as web, ThreadPoolExecutor(CUSTOMERS) as threads:
        customers = [threads.submit(keep_ordering, web) for _ in range(CUSTOMERS)]
        try:
            wait_for_more_orders()
            shop.kill()
            wait_for_more_orders()  # A request that waited for the supervisor would never get here.
            shop.restart()
            wait_for_more_orders()
        finally:
            closing_time.set()
        for customer in customers:
            customer.result()

    assert {response.status_code for response in responses} == {201, 409}
    wait_until(
        lambda: {state for _, state, _ in stored_orders(shop)} == {"shipped"}, what="all to be shipped"
    )
    orders = stored_orders(shop)
    assert [each.id for each in orders] == sorted(each.json()["id"] for each in responses if each.is_success)
    assert [shop.client.show(each.run).args[0] for each in orders] == [each.id for each in orders]
    counts = [len(shop.client.runs(job=f"shop.jobs.{job}")) for job in ("fulfil", "charge", "ship", "refund")]
    assert counts == [len(orders), len(orders), 2 * len(orders), 0]


def test_the_shop_in_one_container_ships_its_orders(shop):
    shop.run(sys.executable, "-m", "shop.database")
    with serving(shop, "shop.single:app") as web:
        path = f"/orders/{order(web).json()['id']}"
        wait_until(lambda: web.get(path).json()["labels"] == ["A: Tea Room, Leeds", "B: Tea Room, Leeds"])


def test_the_shops_own_tests_pass(shop):
    assert "5 passed" in shop.run(sys.executable, "-m", "pytest", "tests").stdout
