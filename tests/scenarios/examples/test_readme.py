"""What a new user types first, taken from the pages as they stand."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def page(name):
    return (ROOT / name).read_text()


def test_the_readmes_first_jobs_run_as_shown(supervisor):
    section = page("README.md").partition("\n## First jobs\n")[2].partition("\n## ")[0]
    (source,) = blocks(section, "python")
    start, session = blocks(section, "sh")
    command, *arguments, flag, workers = shlex.split(start, comments=True)
    assert (command, flag) == ("sched-supervisor", "--workers")

    supervisor.write("jobs.py", source)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    supervisor.start(*arguments, workers=workers, env={"PATH": path})
    shown = supervisor.run("sh", "-ec", session).stdout

    assert shown.startswith("sent to a@example.org\n")
    assert "jobs.expire_holds" in shown
    assert "jobs.back_up is pending" in shown


@pytest.mark.parametrize("name", ["docs/reference/testing.md", "docs/reference/workflows.md"])
def test_the_tests_on_a_page_pass(supervisor, name):
    supervisor.write("test_page.py", source := "\n".join(blocks(page(name), "python")))
    assert (
        f"{source.count('def test_')} passed"
        in supervisor.run(sys.executable, "-m", "pytest", "test_page.py").stdout
    )


@pytest.mark.parametrize(
    "path", [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda path: path.name
)
def test_links_lead_to_files_and_headings_that_exist(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
