import re

import pytest

from tests.docs.references import DOCS, PAGES

README = DOCS.parent / "README.md"
MAX_WORDS = 21_800


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text() == PAGES[name](), "run `make docs`"


def test_the_readme_lists_every_page():
    assert [
        page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in README.read_text()
    ] == []


def test_the_written_pages_stay_short():
    pages = [README, *(page for page in DOCS.glob("*.md") if page.name not in PAGES)]
    words = sum(len(page.read_text().split()) for page in pages)
    assert words <= MAX_WORDS, "say it once, or in a setting's docstring"


def test_every_page_that_the_product_names_exists():
    files = [
        file
        for folder in ("airflow_plugin", "collector", "daemonset", "dashboards")
        for file in (DOCS.parent / folder).rglob("*")
        if file.suffix in (".py", ".yaml", ".txt", ".tpl", ".html")
    ]
    links = {
        link
        for file in files
        for link in re.findall(r"\bdocs/([\w-]+\.md(?:#[\w-]+)?)", file.read_text())
    }
    assert links
    assert [link for link in links if not leads_somewhere(DOCS / "install.md", link)] == []


def test_every_link_leads_to_a_file_and_its_heading():
    broken = [
        f"{page.name}: {link}"
        for page in (README, DOCS.parent / "CHANGELOG.md", *DOCS.glob("*.md"))
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())
        if not leads_somewhere(page, link)
    ]
    assert broken == []


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
