"""The suite's Skills scenarios, for both halves."""

from pathlib import Path

import pytest

from tests.conformance.suite import passed, run_client, run_suite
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
def test_the_client_passes(scenario):
    checks = run_client(ROOT / "tests/skills/conformance_client.py", f"sep-2640-client-{scenario}")
    assert [check.status for check in checks.values()] == ["SUCCESS"], checks
