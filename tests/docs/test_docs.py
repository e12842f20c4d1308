import re

import pytest

from tests.docs.references import DOCS, PAGES

README = DOCS.parent / "README.md"


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text() == PAGES[name](), "run `make docs`"


def test_the_readme_lists_every_page():
    assert [
        page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in README.read_text()
    ] == []


def test_every_link_leads_to_a_file_and_its_heading():
    broken = []
    for page in (README, *DOCS.glob("*.md")):
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
