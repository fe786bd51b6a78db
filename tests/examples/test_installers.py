"""Each build backend, installer and kind of install. The examples use hatchling, flit and setuptools."""

import shutil
import site
import sys
import tomllib

import pytest

from tests.support.environments import ROOT, UV, Environment, run

EXAMPLES = [ROOT / "docs" / "examples" / name for name in ("audit", "clock", "policy")]
LOAD = "from mcp_ext_core import Host; print(*(it.id for it in Host().entries() if it.status == 'enabled'))"


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """pip and the build backends, fetched once."""
    needs = [tomllib.loads((it / "pyproject.toml").read_text())["build-system"]["requires"][0] for it in EXAMPLES]
    assert needs == ["hatchling", "setuptools>=77", "flit-core>=3.9"]
    folder = tmp_path_factory.mktemp("tools")
    run(UV, "pip", "install", "--quiet", "--python", sys.executable, "--target", folder, "pip", "editables", *needs)
    return folder


@pytest.mark.parametrize("flags", [[], ["--editable"]], ids=["plain", "editable"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_each_is_found_and_loaded(installer, flags, tools, tmp_path):
    run(UV, "venv", "--quiet", "--python", sys.executable, tmp_path / "environment")
    environment = Environment(tmp_path / "environment")
    python = environment.program("python")
    install = [python, "-m", "pip", "install"] if installer == "pip" else [UV, "pip", "install", "--python", python]
    projects = [word for it in EXAMPLES for word in (*flags, shutil.copytree(it, tmp_path / it.name))]
    run(*install, "--no-deps", "--no-build-isolation", *projects, env={"PYTHONPATH": tools})

    with_the_host = f"import site; site.addsitedir({site.getsitepackages()[0]!r}); {LOAD}"
    loaded = environment.run("python", "-c", with_the_host).split()
    assert loaded == ["com.example/audit", "com.example/clock", "com.example/policy"]
