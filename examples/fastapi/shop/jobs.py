"""One workflow takes an order from its payment to its end. It is replayed, so its effects are in steps.

A step may be repeated after a crash, so each moves an order on only from the states that it expects.
"""

from sqlalchemy import func, select, update

from sched_jobs import Cancelled, Fail, RunFailed, context, daily, job, workflow

from .database import Order, Session
from .models import Address


@workflow
def fulfil(order_id: int, address: Address) -> None:
    try:
        charge(order_id)
        boxes = context().receive("packed", timeout="3d")
        parcels = ship.enqueue_many([(order_id, box, address) for box in boxes])
        labels = [parcel.result() for parcel in parcels]
    except (RunFailed, TimeoutError, Cancelled) as error:
        refund(order_id)
        # After a plain `raise`, `sched retry` would go on from the failure, and ship a refunded order.
        raise Fail(f"Refunded. {error}") from error
    complete(order_id, labels)


@job(retry=5, timeout="30s")
def charge(order_id: int) -> None:
    # A payment provider would be called here, with the order's id as the idempotency key.
    _move(order_id, ["placed"], state="paid")


@job(retry=5, timeout="30s")
def ship(order_id: int, box: str, address: Address) -> str:
    with Session() as session:
        if session.get_one(Order, order_id).state != "paid":  # Another box may have failed meanwhile.
            raise Fail("The order was refunded.")
    # A carrier would be called here, with the box as the idempotency key.
    return f"{box}: {address.name}, {address.city}"


@job(retry=5, timeout="30s")
def complete(order_id: int, labels: list[str]) -> None:
    _move(order_id, ["paid"], state="shipped", labels=labels)


@job(retry=20, timeout="30s")
def refund(order_id: int) -> None:
    # A charge that failed or was cancelled may have gone through, so the provider is asked in any case.
    _move(order_id, ["placed", "paid"], state="refunded")


@job(daily("06:00", tz="UTC"))
def count_takings() -> int:
    with Session() as session:
        return session.scalar(select(func.sum(Order.cents)).where(Order.state.in_(["paid", "shipped"]))) or 0


def _move(order_id: int, expected: list[str], **changes: object) -> None:
    with Session.begin() as session:
        session.execute(
            update(Order).where(Order.id == order_id, Order.state.in_(expected)).values(**changes)
        )
