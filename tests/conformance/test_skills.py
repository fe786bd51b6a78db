"""The suite's Skills scenarios, for both halves."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.suite import passed, run_suite
from tests.support import node
from tests.support.processes import MCP_EXT, serving

ROOT = Path(__file__).parents[2]
SERVER_SCENARIOS = [f"sep-2640-skills-{name}" for name in ("directory", "enumeration", "manifest")]


def test_the_server_passes_every_check():
    serve = [*MCP_EXT, "serve", "--config", ROOT / "docs/examples/skills/mcp-ext.toml"]
    with serving(lambda port: [*serve, "--http", port]) as served:
        checks = run_suite(served.url, scenarios=SERVER_SCENARIOS)
    assert {name: check for name, check in checks.items() if name not in passed(checks)} == {}
    assert len(checks) == 45


@pytest.mark.parametrize("scenario", ["no-prefetch", "verify-digest", "verify-size", "verify-frontmatter"])
def test_the_client_passes(scenario, tmp_path):
    client = shlex.join([sys.executable, str(ROOT / "tests/skills/conformance_client.py")])
    options = ["--scenario", f"sep-2640-client-{scenario}", "--timeout", 120_000, "--output-dir", tmp_path]
    subprocess.run(node.conformance("client", "--command", client, *options), check=True)
    [results] = tmp_path.iterdir()
    assert [check["status"] for check in json.loads((results / "checks.json").read_bytes())] == ["SUCCESS"]
    # A client that crashed would pass too, since it reads nothing more.
    assert ("Refused:" in (results / "stdout.txt").read_text()) == scenario.startswith("verify")
