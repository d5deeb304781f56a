import asyncio
import os
import signal

from asgiref.sync import sync_to_async
from django.db import transaction
from django.dispatch import receiver

from .api import task, task_enqueued, task_finished, task_started
from .models import Order, Signal


class OutOfStock(Exception):
    pass


@task
def ship(order):
    return Order.objects.get(pk=order).item


@task(queue_name="mail", priority=5)
def echo(*args, **kwargs):
    return args, kwargs


def double(number):
    return number * 2


double_later = task(double)


@task
def fail(how):
    if how == "builtin":
        return {}["key"]
    if how == "unserialisable":
        return {1}
    raise OutOfStock("none left") from KeyError("cause")


@task
async def meet(count):
    """Ends only if `count` of it run at once."""
    await Order.objects.acreate(item="meeting")
    while await Order.objects.filter(item="meeting").acount() < count:
        await asyncio.sleep(0.02)
    return "met"


@task
def leave_atomic_open():
    transaction.atomic().__enter__()


@task
async def async_leave_atomic_open():
    await sync_to_async(leave_atomic_open.func)()


@task
async def async_order(item):
    await Order.objects.acreate(item=item)


@receiver([task_started, task_finished])
def wrap_in_a_transaction(signal, task_result, **_):
    if task_result.args == ["wrapped"]:
        block = transaction.atomic()
        block.__enter__() if signal is task_started else block.__exit__(None, None, None)


@task(takes_context=True)
def crash_once(context):
    if context.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return context.attempt, context.task_result.id, context.task_result.status


@task(backend="immediate")
def process_id():
    return os.getpid()


@receiver([task_enqueued, task_started, task_finished])
def record(sender, signal, task_result, **_):
    name = {task_enqueued: "enqueued", task_started: "started", task_finished: "finished"}[signal]
    Signal.objects.create(result_id=task_result.id, text=f"{name} {task_result.status} {sender.__name__}")
