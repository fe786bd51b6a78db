"""The tutorial's commands, as typed in one shell, in new environments. Dependencies come from the package index."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.environments import ROOT, UV, copy_of_checkout
from tests.support.pages import run_page

ONE_SHELL = """
trap 'export -p > "$SHELL_STATE"' EXIT
source "$SHELL_STATE"
cd "$PWD"
"""


@pytest.mark.timeout(600)
def test_the_tutorial_works_as_typed(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    copy_of_checkout(tmp_path / "work" / "mcp-ext")
    (programs := tmp_path / "bin").mkdir()
    for name in ("uv", "uvx"):  # Without the rest of this environment's programs, mcp-ext among them.
        (programs / name).symlink_to(Path(UV).with_name(name))
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    (state := tmp_path / "state").touch()
    variables = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "SHELL_STATE": state}
    run_page(ROOT / "docs" / "tutorial.md", tmp_path / "work", variables, ONE_SHELL)
