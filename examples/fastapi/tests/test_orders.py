"""The `sched` fixture takes the shop's enqueues, so these tests need no supervisor."""

from unittest.mock import Mock

import pytest
from fastapi.testclient import TestClient
from shop import database, jobs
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


@pytest.fixture
def order(web, sched):
    """The path of an order that is paid, and waits to be packed."""
    placed = web.post("/orders", json={"sku": "tea", "quantity": 2, "address": ADDRESS}).json()
    sched.drain()
    return f"/orders/{placed['id']}"


def test_the_boxes_are_shipped_once_they_are_packed(web, sched, order):
    sched.advance("2d")
    assert web.get(order).json()["state"] == "paid"

    for _ in range(2):
        web.post(f"{order}/packed", json={"boxes": ["A", "B"]})
    sched.drain()

    assert web.get(order).json()["labels"] == ["A: Tea Room, Leeds", "B: Tea Room, Leeds"]


def test_an_order_is_refunded_after_three_days_and_a_retry_does_not_ship_it(web, sched, order):
    sched.advance("3d")
    assert web.get(order).json()["state"] == "refunded"

    web.post(f"{order}/packed", json={"boxes": ["A"]})
    assert sched.client.retry(job=jobs.fulfil.name) == 1
    sched.drain()

    assert sched.runs(jobs.ship) == []


def test_an_order_that_cannot_be_shipped_is_refunded_for_good(web, sched, order, monkeypatch):
    monkeypatch.setattr(jobs.ship, "function", Mock(side_effect=ConnectionError))
    web.post(f"{order}/packed", json={"boxes": ["A", "B"]})
    sched.advance("1d")
    assert web.get(order).json()["state"] == "refunded"

    monkeypatch.setattr(jobs.ship, "function", jobs.ship.__wrapped__)
    assert sched.client.retry(job=jobs.fulfil.name) == 1
    sched.drain()

    assert sched.runs(jobs.ship, state="succeeded") == []


def test_a_cancelled_order_is_refunded(web, sched, order):
    sched.client.cancel(job=jobs.fulfil.name)
    sched.drain()

    assert web.get(order).json()["state"] == "refunded"


def test_an_order_that_is_sold_out_starts_nothing(web, sched):
    assert web.post("/orders", json={"sku": "teapot", "quantity": 4, "address": ADDRESS}).status_code == 409
    assert sched.runs() == []
