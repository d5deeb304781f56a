"""What the pages point to exists."""

import re

import pytest

from tests.harness import CODE_BLOCK, ROOT

MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("examples/*/*.md"))]
SOURCES = "protocol", "supervisor", "worker"


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings_that_exist(page):
    assert [
        (target, anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in MANUAL} - {target for target, _ in links(ROOT / "README.md")} == set()


def test_every_page_that_the_source_names_exists():
    source = "".join(path.read_text() for top in SOURCES for path in (ROOT / top).rglob("*.py"))
    assert [name for name in re.findall(r"\bdocs/[\w/-]+\.md", source) if not (ROOT / name).exists()] == []


def test_every_file_and_folder_that_the_architecture_names_exists():
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/architecture.md").read_text()))
    paths = [
        f"{path}/" if path.is_dir() else str(path)
        for top in (*SOURCES, "tests")
        for path in (ROOT / top, *(ROOT / top).rglob("*"))
    ]

    assert len(named) > 50
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
