from django.db import transaction
from django.http import HttpResponse
from django.urls import path

from .api import task
from .jobs import item_of
from .models import Order


@task
def thank(order):
    return f"thanks for the {Order.objects.get(pk=order).item}"


@transaction.atomic
def buy(request, item):
    order = Order.objects.create(item=item)
    order.result_id = thank.enqueue(order.pk).id
    order.save()
    return HttpResponse(order.pk)


def ask(request, item):
    return HttpResponse(item_of.enqueue(Order.objects.create(item=item).pk).result(60))


urlpatterns = [path("buy/<item>", buy), path("ask/<item>", ask)]
