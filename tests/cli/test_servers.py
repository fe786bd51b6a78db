"""`serve`, `inspect` and `call`."""

import json
import sys
from pathlib import Path

from tests.support.processes import MCP_EXT, serving
from tests.support.sites import install_hello, install_plugin

SERVER = Path(__file__).parents[2] / "docs" / "examples" / "server.py"


def test_inspect_shows_a_server_that_is_not_ours_as_it_is(site, process):
    install_hello(site)
    output = process("inspect", "--", sys.executable, SERVER).stdout
    assert "calculator" in output
    assert output.endswith("It advertises no extensions.\n")


def test_inspect_and_call_reach_a_url_in_both_eras(site, process):
    install_hello(site)
    with serving(lambda port: [*MCP_EXT, "serve", SERVER, "--http", port]) as served:
        facts = json.loads(process("inspect", served.url, "--json", "--legacy").stdout)
        result = json.loads(process("call", served.url, "com.example/hello/greet", "-", stdin='{"name": "Ada"}').stdout)
    assert (facts["protocolVersion"], facts["extensions"]) == (
        "2025-11-25",
        {"com.example/hello": {"version": "1.0.0"}},
    )
    assert result["text"] == "Hello, Ada!"


def test_call_prints_only_the_result_although_a_plugin_prints(site, process):
    install_plugin(site, "com.example/a", prelude="print('noise')")
    done = process("call", SERVER, "tools/call", '{"name": "add", "arguments": {"a": 1, "b": 2}}')
    assert json.loads(done.stdout)["structuredContent"] == {"result": 3}
    assert done.stderr == "noise\n"


def test_call_exits_with_1_on_an_error_reply(process):
    done = process("call", SERVER, "com.example/absent", status=1)
    assert (done.stdout, "-32601" in done.stderr) == ("", True)


def test_call_prints_a_tools_error_and_exits_with_1(process):
    assert json.loads(process("call", SERVER, "tools/call", '{"name": "add"}', status=1).stdout)["isError"]


def test_a_command_that_does_not_exist_is_named_without_its_arguments(process):
    stderr = process("inspect", "--", "./no-such-server", "--token", "hunter2", status=1).stderr
    assert "no-such-server" in stderr
    assert "hunter2" not in stderr


def test_serve_says_once_what_it_left_out_and_ends_with_its_input(site, process):
    install_plugin(site, "com.example/a", prelude="raise SystemExit(3)")
    done = process("serve")
    assert done.stdout == ""
    assert done.stderr.splitlines() == [
        "mcp-ext: Left out: com.example/a (a-ext 1.0) cannot be loaded: SystemExit: 3. "
        "Correct that, or run: mcp-ext disable com.example/a"
    ]


def test_serve_exits_with_1_without_a_named_extension(process):
    done = process("serve", SERVER, "--with", "com.example/absent", status=1)
    assert (done.stdout, "com.example/absent is named but missing" in done.stderr) == ("", True)


def test_a_targets_unguarded_run_does_not_serve_without_the_extensions(site, process, tmp_path):
    install_hello(site)
    target = tmp_path / "unguarded.py"
    target.write_text("from mcp.server import MCPServer\nserver = MCPServer('unguarded')\nserver.run()\n")
    assert "com.example/hello" in process("inspect", str(target)).stdout
