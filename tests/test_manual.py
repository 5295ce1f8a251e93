"""The manual agrees with itself and with the command line."""

import re
import shlex
from pathlib import Path

import pytest

from cytomorph.cli import app

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md"), *ROOT.glob("apps/*/README.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links(page):
    """Give the file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere_and_commands_are_understood(page):
    assert [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))] == []
    for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        for arguments in re.findall(r"^cytomorph (.+)$", block.replace("\\\n", ""), re.MULTILINE):
            app.parse_args(shlex.split(arguments, comments=True), exit_on_error=False, print_error=False)


def test_the_index_has_every_page_and_every_picture_is_shown():
    index = DOCS / "README.md"
    assert set(DOCS.glob("*.md")) - {file for file, _ in links(index)} == {index}
    assert set(DOCS.glob("pictures/*")) <= {file for page in PAGES for file, _ in links(page)}
