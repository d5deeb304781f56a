import re

from tests.harness import ROOT


def test_every_file_and_folder_that_the_page_names_exists():
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs" / "architecture.md").read_text()))
    paths = [
        f"{path}/" if path.is_dir() else str(path)
        for top in ("protocol", "supervisor", "worker", "tests")
        for path in (ROOT / top, *(ROOT / top).rglob("*"))
    ]

    assert len(named) > 50
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
