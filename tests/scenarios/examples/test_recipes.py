"""What the examples and the docs tell people to write."""

import re
import shutil
import sys

from tests.harness import ROOT


def test_nothing_tells_people_to_install_our_name_from_an_index():
    folders = "docs", "examples", "protocol", "supervisor", "worker"
    files = [ROOT / "README.md", *(path for name in folders for path in (ROOT / name).rglob("*"))]
    by_name = re.compile(
        r"""(pipx? install|uv add|poetry add) ([^#`\n]* )?["']?(sched[-_]supervisor|--find-links)"""
    )
    assert [
        path for path in files if path.suffix in (".md", ".py") and by_name.search(path.read_text())
    ] == []


def test_the_bookings_examples_own_tests_pass(supervisor):
    # In another process, as its jobs would otherwise join every test that uses the `sched` fixture.
    shutil.copytree(ROOT / "examples/bookings", supervisor.folder, dirs_exist_ok=True)
    assert " passed" in supervisor.run(sys.executable, "-m", "pytest", "tests").stdout
