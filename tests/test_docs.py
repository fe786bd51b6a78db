"""Runs the examples of README.md and of every page in docs/.

Each page gets an empty folder that holds a copy of docs/examples/, and its fenced blocks are taken in order:

- A block with `title="name.py"` after its language is written to that file, folders included.
- A `console` block is run there by bash, one process for each command. A line that starts with `$ ` is a command
  (a backslash continues it). The lines up to the next one are its stdout and stderr, in which `...` stands for any
  text, and any run of white space for any other. A command must succeed, unless that output holds `Error:`.
- `python` and `mcp-ext` are those of the test environment, with no extension installed. `pip install FOLDER` and
  `pip uninstall -y NAME` work, ignore flags, print nothing, fetch no dependencies and affect this page alone.
- Every `toml`, `json` and `python` block must parse. Other blocks (`sh`, `text`) are not run.

The tutorial makes environments of its own, so tests/test_tutorial.py runs it.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.pages import BLOCK, run_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PIP = """
pip() {
    case $1 in
        install) python -m uv pip install --quiet --no-deps --target "$PYTHONPATH" "${@: -1}" ;;
        uninstall) python -m uv pip uninstall --quiet --target "$PYTHONPATH" "${@:3}" ;;
        *) return 2 ;;
    esac
}
"""


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "tutorial.md"], ids=lambda page: page.name)
def test_examples_do_what_the_page_says(page, tmp_path):
    folder = tmp_path / "work"
    shutil.copytree(ROOT / "docs" / "examples", folder / "docs" / "examples")
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": tmp_path / "site",
        "XDG_CONFIG_HOME": tmp_path / "config",
        "XDG_DATA_HOME": tmp_path / "data",
    }
    run_page(page, folder, variables, PIP)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_every_page():
    readme = prose(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
