import json
import subprocess

import pytest
from click.testing import CliRunner

from mcp_ext_core.cli import main
from tests.support.processes import MCP_EXT, environment
from tests.support.sites import importable


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    with importable(tmp_path / "site", monkeypatch) as folder:
        yield folder


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `mcp-ext` in `tmp_path` and checks its exit status. This process has paid for the imports already."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, env=None):
        variables = {name: str(value) for name, value in (env or {}).items()}
        done = CliRunner().invoke(
            main, [*map(str, arguments)], env=variables, catch_exceptions=False, prog_name="mcp-ext"
        )
        assert done.exit_code == status, done.output
        return done

    return run


@pytest.fixture
def process(tmp_path):
    """Like `cli`, in a process of its own: for what depends on real streams, imports or a first start."""

    def run(*arguments, status=0, stdin="", env=None):
        command = [*MCP_EXT, *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment(env), input=stdin, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def statuses(cli):
    """What `list --json` says of each distribution that the test installed."""

    def read(*arguments, **options):
        listed = json.loads(cli("list", "--json", *arguments, **options).stdout)
        return {it["distribution"]: it["status"] for it in listed if not it["id"].startswith("io.model")}

    return read
