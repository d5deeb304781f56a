import json
import os

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["testserver"]
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.views"
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db", "OPTIONS": {"timeout": 60}},
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.db"},
} | json.loads(os.environ.get("DATABASES", "{}"))

BACKEND = "sched_jobs.django.backend.Backend"
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": ["default", "mail"]},
    "hasty": {"BACKEND": BACKEND, "OPTIONS": {"ENQUEUE_ON_COMMIT": False}},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}
