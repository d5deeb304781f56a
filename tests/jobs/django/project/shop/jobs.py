import gc

from asgiref.sync import sync_to_async
from django.db import connection, transaction

from sched_jobs import Client, context, job, workflow

from . import tasks
from .models import Order


@job
def item_of(order):
    return Order.objects.get(pk=order).item


@job
def place_order(item, commit=True):
    if not commit:
        transaction.atomic().__enter__()
    run = item_of.enqueue(Order.objects.create(item=item).pk)
    return run.id if commit else None


@job
async def async_place_order(item, commit=True):
    return await sync_to_async(place_order.function)(item, commit)


@job
def drop_a_generator():
    def orders():
        with transaction.atomic():
            yield Order.objects.create(item="lost")

    cycle = [orders()]
    cycle.append(cycle)
    next(cycle[0])


@job
def place_two_orders():
    with transaction.atomic():
        Order.objects.create(item="debit")
        gc.collect()
        Order.objects.create(item="credit")


@job
def server_process():
    with connection.cursor() as cursor:
        return cursor.execute("SELECT pg_backend_pid()").fetchone()[0]


@job
async def async_server_process():
    return await sync_to_async(server_process.function)()


@job
def same(value):
    return value


@job
async def async_item_of(order):
    return (await Order.objects.aget(pk=order)).item


@workflow
def relay(value, refresh=False):
    with transaction.atomic():
        result = tasks.echo.enqueue(value)
    if refresh:
        result.refresh()
    return [Client().get(result.id).result(), result.id, same(result.enqueued_at)]


@workflow
def order_later(item):
    tasks.async_order.enqueue(item)


@workflow
def collect():
    with transaction.atomic():
        message = context().receive("item")
        order = same(Order.objects.get(item=message).pk)
    return item_of(order)
