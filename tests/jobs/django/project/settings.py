import json
import os

import django

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["testserver"]
TASKS_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
INSTALLED_APPS = ["shop"] if django.VERSION >= (6,) else ["shop", TASKS_PACKAGE]
STATIC_URL = "/static/"
ROOT_URLCONF = "shop.views"
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db", "OPTIONS": {"timeout": 60}},
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.db"},
} | json.loads(os.environ.get("DATABASES", "{}"))

BACKEND = "sched_jobs.django.backend.Backend"
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"]},
    "hasty": {"BACKEND": BACKEND, "OPTIONS": {"ENQUEUE_ON_COMMIT": False}},
    "immediate": {"BACKEND": f"{TASKS_PACKAGE}.backends.immediate.ImmediateBackend"},
}
