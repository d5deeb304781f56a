from django.db import transaction
from django.http import HttpResponse
from django.tasks import task
from django.urls import path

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


urlpatterns = [path("buy/<item>", buy)]
