"""What the examples and the docs tell people to write."""

import re
import shutil
import sys

from tests.harness import ROOT

RECIPE = ROOT / "examples/fastapi/reports.py"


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


def test_the_docs_show_the_fastapi_recipe_as_it_is():
    assert RECIPE.read_text() in (ROOT / "docs/migrating.md").read_text()


def test_the_fastapi_recipe_enqueues_and_reports(supervisor):
    shutil.copy(RECIPE, supervisor.folder)
    supervisor.start("reports", workers=1).python("""
        from fastapi.testclient import TestClient
        from sched_jobs import Client, job
        import reports

        web = TestClient(reports.app)
        ordered = web.post("/reports", params={"text": "one two three"})
        assert ordered.status_code == 202
        run = Client().get(ordered.json()["id"])
        run.wait(60)
        assert web.get(f"/reports/{run.id}").json() == {"state": "succeeded", "words": 3}

        other = job(name="other")(lambda: None).enqueue()
        assert [web.get(f"/reports/{id}").status_code for id in (other.id, 999, -1, 10**30)] == [404] * 4
    """)
