import re
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SOURCE_PATH = re.compile(r"(?<![\w./~-])(?:orchestrate|tests|benchmarks|examples)/[\w*/-]*(?:\.\w+|/)(?![\w<])")
# A branch name and a file of the tutorial's project, which only look like our paths.
NOT_OURS = {"orchestrate/RUN-shared/", "tests/test_unorderedkey.py"}


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    found = tokens(page)
    titles = [found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_source_paths_lead_somewhere(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = {child.attrs.get("href") or child.attrs.get("src") for child in inline} - {None}
    broken = [link for link in links if "://" not in link and not resolves(page, link)]
    missing = [path for path in set(SOURCE_PATH.findall(page.read_text())) - NOT_OURS if not any(ROOT.glob(path))]
    assert broken + missing == []


def test_the_architecture_names_real_modules_and_functions():
    page, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "orchestrate"
    named = re.findall(r"`(\w+/[\w/.]*)`(?: \(`(?:\w+\.)?(\w+)`\))?", page)
    assert named
    assert [path for path, _ in named if not (package / path).exists()] == []
    assert [name for path, name in named if name and f"def {name}(" not in (package / path).read_text()] == []
