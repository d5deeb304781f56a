"""The `sched` fixture takes the shop's enqueues, so these tests need no supervisor."""

import pytest
from fastapi.testclient import TestClient
from shop import database
from shop.app import app
from sqlalchemy import create_engine

ADDRESS = {"name": "Tea Room", "city": "Leeds"}


@pytest.fixture
def web(sched, tmp_path, monkeypatch):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    monkeypatch.setattr(database, "engine", engine)
    database.Session.configure(bind=engine)
    database.create()
    yield TestClient(app)
    engine.dispose()


def test_an_order_is_charged_and_shipped(web, sched):
    order = web.post("/orders", json={"sku": "tea", "quantity": 2, "address": ADDRESS}).json()
    assert (order["cents"], order["state"]) == (900, "placed")

    sched.drain()

    assert web.get(f"/orders/{order['id']}").json()["label"] == "Tea Room, Leeds"


def test_an_order_that_is_sold_out_starts_nothing(web, sched):
    assert web.post("/orders", json={"sku": "teapot", "quantity": 4, "address": ADDRESS}).status_code == 409
    assert sched.runs() == []
