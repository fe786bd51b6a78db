"""The table of the proposal's requirements, and those that concern our examples."""

import re
from pathlib import Path

FOLDER = Path(__file__).parent
EXAMPLES = FOLDER.parents[1] / "docs" / "examples" / "variants"


def found(pattern, files):
    return {match for file in files for match in re.findall(pattern, file.read_text(encoding="utf-8"))}


def test_each_test_that_the_table_names_exists():
    named = found(r"`(test_\w+)`", [FOLDER / "requirements.md"])
    assert named
    assert named - found(r"def (test_\w+)", FOLDER.glob("test_*.py")) == set()


def test_the_examples_give_their_variants_descriptive_names():
    ids = found(r'\bid ?= ?"(.*?)"', [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.toml")])
    assert "legacy" in ids
    assert [name for name in ids if re.match(r"v?\d", name)] == []
