"""A run may be repeated after a crash, so each job moves an order on only from the state that it expects."""

from sqlalchemy import func, select, update

from sched_jobs import daily, job

from .database import Order, Session
from .models import Address


@job(retry=5, timeout="30s")
def charge(order_id: int) -> None:
    # A payment provider would be called here, with the order's id as the idempotency key.
    _move(order_id, "placed", state="paid")


@job(retry=5, timeout="30s")
def ship(order_id: int, address: Address) -> None:
    _move(order_id, "paid", state="shipped", label=f"{address.name}, {address.city}")


@job(daily("06:00", tz="UTC"))
def count_takings() -> int:
    with Session() as session:
        return session.scalar(select(func.sum(Order.cents)).where(Order.state != "placed")) or 0


def _move(order_id: int, expected: str, **changes: str) -> None:
    with Session.begin() as session:
        session.execute(update(Order).where(Order.id == order_id, Order.state == expected).values(**changes))
