from django.db import models


class Order(models.Model):
    item = models.TextField()
    result_id = models.CharField(max_length=64, default="")


class Signal(models.Model):
    """One of Django's task signals, as it was received."""

    result_id = models.CharField(max_length=64)
    text = models.TextField()
