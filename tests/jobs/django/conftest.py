"""A small Django project, which runs in processes of its own so that Django's globals stay out of pytest."""

import shutil
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness import Supervisor

_PRELUDE = """
import django
django.setup()
from datetime import *
from django.db import transaction
from django.utils import timezone
from pytest import raises
from sched_jobs import Client, NotCommitted
from sched_jobs.django.tasks_api import InvalidTask
from shop.api import *
from shop import jobs, tasks
from shop.models import Order, Signal

def finished(result):
    from sched_jobs.django import result_ids
    result_ids.find(result.id).wait(60)
    result.refresh()
    return result
"""


class Site(Supervisor):
    def install(self, **env):
        shutil.copytree(Path(__file__).with_name("project"), self.folder, dirs_exist_ok=True)
        self.env |= {"DJANGO_SETTINGS_MODULE": "settings", **env}
        self.run(sys.executable, "-m", "django", "migrate", "--run-syncdb")
        return self

    def open(self, *flags, **env):
        return self.install(**env).start("--setup", "django:setup", *flags, workers=1)

    def check(self, source):
        """Run assertions inside the project."""
        self.write("check.py", _PRELUDE + textwrap.dedent(source))
        self.run(sys.executable, "check.py")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        yield site.open()


@pytest.fixture
def unopened_site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site
