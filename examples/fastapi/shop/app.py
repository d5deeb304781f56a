"""No request needs the supervisor to be up: an order and its runs are committed together."""

from fastapi import FastAPI, HTTPException
from sqlalchemy import update

from .database import Order, Product, Session
from .jobs import charge, ship
from .models import NewOrder, OrderView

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

        charging = charge.using(connection=session).enqueue(order.id)
        shipping = ship.using(connection=session, after=charging).enqueue(order.id, new.address)
        order.shipping_run = shipping.ref  # Support can give this to `sched show`.

        in_stock = update(Product).where(Product.sku == new.sku, Product.stock >= new.quantity)
        if not session.execute(in_stock.values(stock=Product.stock - new.quantity)).rowcount:
            raise HTTPException(409, "It is sold out.")  # The rollback drops both runs.
    return OrderView.model_validate(order)


@app.get("/orders/{order_id}")
def read_order(order_id: int) -> OrderView:
    with Session() as session:
        if order := session.get(Order, order_id):
            return OrderView.model_validate(order)
    raise HTTPException(404, "There is no such order.")
