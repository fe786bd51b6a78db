"""The example, in Chromium, behind the official bridge. Its screenshot is the one in the manual."""

import json
import subprocess
from pathlib import Path

from tests.support import node
from tests.support.processes import MCP_EXT, require_program, serving
from tests.support.wire import HttpClient

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "apps"


def test_the_bridge_renders_the_result_and_a_click_calls_a_tool(mode, tmp_path):
    serve = [*MCP_EXT, "serve", EXAMPLE / "server.py", "--config", EXAMPLE / "mcp-ext.toml"]
    with serving(lambda port: [*serve, "--http", port]) as served:
        command = node.script("apps-browser.mjs", require_program("chromium"), served.url, mode, tmp_path / "apps.png")
        browser = subprocess.run(command, capture_output=True, encoding="utf-8")
        assert browser.returncode == 0, browser.stderr + served.stderr()
        with HttpClient(served.url) as client:
            checklist = client.result("tools/call", {"name": "show_checklist"})["structuredContent"]

    assert json.loads(browser.stdout) == {
        "version": "2026-07-28" if mode == "auto" else "2025-11-25",
        "appOnly": ["tick"],
        "before": "2 of 5 steps done",
        "after": "3 of 5 steps done",
    }
    assert checklist["steps"]["Write the release notes"] is True
