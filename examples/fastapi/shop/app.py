"""No request needs the supervisor to be up: a run or a message is committed with its data."""

from fastapi import FastAPI, HTTPException
from sqlalchemy import update

from .database import Order, Product, Session
from .jobs import fulfil
from .models import NewOrder, OrderView, Packing

app = FastAPI()


@app.post("/orders", status_code=201)
def place_order(new: NewOrder) -> OrderView:
    with Session.begin() as session:
        product = session.get(Product, new.sku)
        if product is None:
            raise HTTPException(404, "There is no such product.")
        order = Order(sku=new.sku, quantity=new.quantity, cents=product.cents * new.quantity)
        session.add(order)
        session.flush()

        run = fulfil.using(connection=session, unique=order.id).enqueue(order.id, new.address)
        order.run = run.ref  # Support can give this to `sched show` or `sched cancel`.

        in_stock = update(Product).where(Product.sku == new.sku, Product.stock >= new.quantity)
        if not session.execute(in_stock.values(stock=Product.stock - new.quantity)).rowcount:
            raise HTTPException(409, "It is sold out.")  # The rollback drops the run.
    return OrderView.model_validate(order)


@app.post("/orders/{order_id}/packed", status_code=204)
def note_packing(order_id: int, packing: Packing) -> None:
    """The warehouse calls this webhook, maybe more than once."""
    with Session.begin() as session:
        order = session.get(Order, order_id)
        if order is None:
            raise HTTPException(404, "There is no such order.")
        if not order.boxes:
            order.boxes = packing.boxes
            fulfil.send(order.id, "packed", packing.boxes, connection=session)


@app.get("/orders/{order_id}")
def read_order(order_id: int) -> OrderView:
    with Session() as session:
        if order := session.get(Order, order_id):
            return OrderView.model_validate(order)
    raise HTTPException(404, "There is no such order.")
