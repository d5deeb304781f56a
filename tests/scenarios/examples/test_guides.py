"""The guides' `python` blocks are a supervisor's jobs, and their `pycon` blocks a session beside it."""

import sys

import pytest

from sched_jobs.client.enqueue import RunOptions
from sched_jobs.define.options import JobOptions
from tests.harness import ROOT, documented

DOCS = ROOT / "docs/reference"


def blocks(page, language):
    return "\n".join(documented(f"reference/{page}", language))


@pytest.mark.parametrize(
    ("page", "jobs"),
    [
        ("jobs.md",) * 2,
        ("client.md", "jobs.md"),
        ("values.md",) * 2,
        ("tenants.md",) * 2,
        ("calendars.md",) * 2,
        ("workflows.md",) * 2,
    ],
)
def test_the_examples_do_what_the_page_shows(supervisor, page, jobs):
    supervisor.serve(blocks(jobs, "python"), workers=1)
    session = supervisor.write("session.txt", blocks(page, "pycon"))
    done = supervisor.run(sys.executable, "-m", "doctest", "-o", "ELLIPSIS", session, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_option_is_in_the_reference():
    reference = (DOCS / "jobs.md").read_text().partition("## Options")[2]
    assert [
        name
        for name in JobOptions.__annotations__ | RunOptions.__annotations__
        if f"`{name}`" not in reference
    ] == []
