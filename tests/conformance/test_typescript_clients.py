"""The official TypeScript clients of both eras can use an extension and the server that it was added to."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import node
from tests.support.processes import MCP_EXT, environment, serving

SERVE = [*MCP_EXT, "serve", Path(__file__).parents[2] / "docs" / "examples" / "server.py"]
CLIENTS = {"2025-11-25": "client-2025.mjs", "2026-07-28": "client-2026.mjs"}


@pytest.fixture(scope="module", params=["stdio", "http"])
def target(request, with_hello):
    """The arguments that point a client script at the host."""
    if request.param == "stdio":
        yield SERVE
    else:
        with serving(lambda port: [*SERVE, "--http", port], env=with_hello) as served:
            yield [served.url]


@pytest.mark.parametrize("version", CLIENTS)
def test_a_client_sees_the_extension_and_calls_its_method_and_the_targets_tool(version, target, with_hello):
    command = node.script(CLIENTS[version], *target)
    client = subprocess.run(command, env=environment(with_hello), capture_output=True, encoding="utf-8")
    assert client.returncode == 0, client.stderr

    seen = json.loads(client.stdout)
    assert seen["protocolVersion"] == version
    assert seen["capabilities"]["extensions"]["com.example/hello"] == {"version": "1.0.0"}
    assert seen["greeting"]["text"] == "Hello, Ada!"
    assert seen["tools"] == ["add"]
    assert seen["sum"]["structuredContent"] == {"result": 5}
