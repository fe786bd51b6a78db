import shutil
import sys

import pytest

from tests.support.environments import ROOT, UV, run


@pytest.fixture(scope="session")
def _built_examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    sources = [shutil.copytree(ROOT / "docs/examples" / name, folder / name) for name in ("audit", "policy", "clock")]
    run(UV, "pip", "install", "--quiet", "--no-deps", "--python", sys.executable, "--target", folder / "site", *sources)
    return folder / "site"


@pytest.fixture
def examples(_built_examples, monkeypatch):
    """The three examples, installed for this test and its child processes."""
    monkeypatch.syspath_prepend(_built_examples)
    monkeypatch.setenv("PYTHONPATH", str(_built_examples))
    return _built_examples
