"""`mcp-ext new`. tests/test_tutorial.py installs and runs what it writes."""

import errno
import runpy
import tomllib
from pathlib import Path

import pytest
from ruff import find_ruff_bin

from tests.support.environments import run
from tests.support.processes import require_program


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "identifier",
    ["com.example/thing", "org.a-b/3D.view_er", "com.example/class", "com.example/core", f"{'a' * 59}/{'b' * 40}"],
)
def test_any_id_gives_a_project_that_is_clean_and_whose_entry_point_is_right(cli, tmp_path, identifier):
    cli("new", identifier, "project")
    project = tmp_path / "project"
    run(find_ruff_bin(), "check", cwd=project)
    run(find_ruff_bin(), "format", "--check", cwd=project)
    points = tomllib.loads((project / "pyproject.toml").read_text())["project"]["entry-points"]["mcp.extensions"]
    module, _, name = points[identifier].partition(":")
    assert module not in ("mcp_ext_core", "mcp_ext_plugins")
    assert runpy.run_path(project / "src" / module / "__init__.py")[name].identifier == identifier
    assert [name for name in files(project) if "cache" not in name and "<<" in (project / name).read_text()] == []


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["thing"], "needs a reverse-domain prefix"),
        (["com.example/../x"], "only one slash"),
        (["io.modelcontextprotocol/thing"], "official extensions"),
        (["com.example/" + "x" * 41], "at most"),
        (["com.example/x", "--source", "absent"], "neither a path"),
        (["com.example/x", "--source", "https://ada:hunter2@example.com/mcp-ext.git"], "credentials"),
        (["com.example/x", "full"], "not an empty folder"),
        (["com.example/x", "full/README.md"], "not an empty folder"),
        (["com.example/x", "full/README.md/x"], "Cannot write"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, tmp_path, arguments, text):
    (tmp_path / "full").mkdir()
    (tmp_path / "full" / "README.md").write_text("mine")
    said = cli("new", *arguments, status=1).stderr
    assert text in said
    assert "hunter2" not in said
    assert files(tmp_path) == ["full/README.md"]
    assert (tmp_path / "full" / "README.md").read_text() == "mine"


def test_a_full_disk_leaves_nothing_half_written(cli, tmp_path, monkeypatch):
    real_open = Path.open

    def open_until_full(path, *arguments, **options):
        if path.name == "test_extension.py":
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_until_full)
    assert "No space left" in cli("new", "com.example/x", "a/b", status=1).stderr
    assert not (tmp_path / "a").exists()


def test_the_project_gets_mcp_ext_from_the_source_that_is_named(cli, tmp_path):
    said = cli("new", "com.example/x", "--source", "https://example.com/mcp-ext.git").stdout
    requirement = "mcp-ext @ git+https://example.com/mcp-ext.git"
    assert f"pip install '{requirement}'" in said
    assert f'MCP_EXT_SOURCE: "{requirement}"' in (tmp_path / "mcp-ext-x/.github/workflows/publish.yml").read_text()


def test_the_next_steps_use_uv_only_where_it_is_installed(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "  python3 -m venv --upgrade-deps .venv\n" in cli("new", "com.example/x").stdout
    (tmp_path / "uv").touch(0o755)
    assert "  uv venv\n" in cli("new", "com.example/y").stdout


def test_for_a_local_clone_the_workflow_names_its_origin_without_credentials(cli, tmp_path):
    git = require_program("git")
    run(git, "init", "--quiet", clone := tmp_path / "clone")
    run(git, "remote", "add", "origin", "https://ada:hunter2@example.com/mcp-ext.git", cwd=clone)
    assert clone.as_uri() in cli("new", "com.example/x", "--source", "clone").stdout
    workflow = (tmp_path / "mcp-ext-x/.github/workflows/publish.yml").read_text()
    assert 'MCP_EXT_SOURCE: "mcp-ext @ git+https://example.com/mcp-ext.git"' in workflow
