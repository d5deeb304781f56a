"""The manual's code runs as it stands, and prints what the pages show."""

import sys

import django
import pytest

from sched_jobs.client.enqueue import RunOptions
from sched_jobs.define.options import JobOptions
from tests.harness import ROOT, documented
from tests.scenarios.examples.reader import follow, type_into_python

RECIPES = [ROOT / "README.md", ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md"))]
FOR_DJANGO_5 = [("from django.tasks", "from django_tasks"), ('+= ["shop"]', '+= ["shop", "django_tasks"]')]


@pytest.mark.parametrize("page", RECIPES, ids=lambda page: page.name)
def test_a_reader_who_follows_the_page_sees_what_it_shows(supervisor, page):
    follow(page, supervisor, FOR_DJANGO_5 if django.VERSION < (6,) else ())


@pytest.mark.parametrize(
    "block",
    [
        "```console\n$ echo one\ntwo\n```",
        "```console\n$ echo one; false\none\n```",
        "```pycon\n>>> 1 + 1\n3\n```",
        "```python\nprint('in no file')\n```\n```console\n$ true\n```",
    ],
)
def test_a_page_that_is_wrong_is_noticed(supervisor, block):
    with pytest.raises(AssertionError):
        follow(supervisor.write("page.md", block), supervisor)


@pytest.mark.parametrize(
    ("page", "jobs"),
    [("jobs", "jobs"), ("client", "jobs"), ("values", "values"), ("calendars", "calendars")],
)
def test_the_references_examples_do_what_it_shows(supervisor, page, jobs):
    supervisor.serve("\n".join(documented(f"reference/{jobs}.md", "python")), workers=1)
    type_into_python(supervisor, "\n".join(documented(f"reference/{page}.md", "pycon")))


def test_the_tests_in_the_reference_pass(supervisor):
    source = "\n".join(documented("reference/testing.md", "python"))
    done = supervisor.run(sys.executable, "-m", "pytest", supervisor.write("test_page.py", source))
    assert f"{source.count('def test_')} passed" in done.stdout


def test_every_option_is_in_the_reference():
    reference = (ROOT / "docs/reference/jobs.md").read_text().partition("## Options")[2]
    options = JobOptions.__annotations__ | RunOptions.__annotations__
    assert [name for name in options if f"`{name}`" not in reference] == []
