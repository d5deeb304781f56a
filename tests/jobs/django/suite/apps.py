from django.apps import AppConfig

from sched_jobs import daily


class Config(AppConfig):
    name = "suite"

    def ready(self):
        from shop.jobs import item_of

        item_of.schedule("stored at each start", daily("03:00"), args=(0,))
