"""The shop's tables, in SQLite unless DATABASE_URL names PostgreSQL."""

import os

from sqlalchemy import JSON, ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///shop.db"))
Session = sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"

    sku: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]
    stock: Mapped[int]


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    sku: Mapped[str] = mapped_column(ForeignKey("products.sku"))
    quantity: Mapped[int]
    cents: Mapped[int]
    state: Mapped[str] = mapped_column(default="placed")
    boxes: Mapped[list[str]] = mapped_column(JSON, default=list)
    labels: Mapped[list[str]] = mapped_column(JSON, default=list)
    run: Mapped[str | None]


def create() -> None:
    Base.metadata.create_all(engine)
    with Session.begin() as session:
        session.merge(Product(sku="tea", cents=450, stock=10_000))
        session.merge(Product(sku="teapot", cents=3200, stock=3))


if __name__ == "__main__":
    create()
