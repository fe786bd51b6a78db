"""Variants with other programs: the official TypeScript clients, the command line, the examples and Tasks."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import anyio
import pytest
from mcp.server import MCPServer
from mcp_types import ElicitResult

from mcp_ext_core import Upstream, connect
from mcp_ext_plugins.tasks import Tasks, TasksClient
from mcp_ext_plugins.variants import META_KEY, VariantsClient, active_variant
from tests.support import node
from tests.support.hosts import config_file, error_of, listening
from tests.support.processes import MCP_EXT, serving
from tests.support.wire import StdioClient
from tests.variants.support import ID, host_of, offered, selecting, until, variant

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples" / "variants"


def run(*command):
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("era", ["2025", "2026"])
def test_the_official_typescript_client_switches_variants_by_meta_alone(era):
    done = run(*node.script("variants.mjs", era, sys.executable, EXAMPLES / "budgets.py"))
    assert done.returncode == 0, done.stderr
    full = [["search", "count"], "Emma: A matchmaker misreads everyone."]
    assert json.loads(done.stdout) == [["full", *full], ["compact", ["search"], "Emma"], [None, *full]]


async def test_the_example_of_product_areas_ranks_by_the_clients_prose():
    with serving(lambda port: [sys.executable, EXAMPLES / "areas.py", port]) as served:
        half = VariantsClient(description="I watch builds", hints={"com.example/area": "reviews"})
        for mode in ("auto", "legacy"):
            async with connect(served.url, half, mode=mode) as client:
                assert offered(client) == ["builds", "reviews"]
                assert [tool.name for tool in (await client.list_tools()).tools] == ["builds_list"]


@pytest.mark.parametrize(
    ("assignment", "status", "message"),
    [
        ("variant=a", 2, "Write ID:KEY=VALUE"),
        ("variants:varient=a", 1, "Did you mean 'variant'"),
        ("variants:variant=1.10", 1, "Error: Cannot select the variant '1.10': the server has no variants"),
    ],
)
def test_call_explains_a_selection_that_cannot_work(assignment, status, message):
    done = run(*MCP_EXT, "call", EXAMPLES.with_name("server.py"), "tools/list", "--set", assignment)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_behind_stdio_each_kind_of_variant_answers(tmp_path, mode):
    (tmp_path / "fast.py").write_text(
        "import fastmcp\nserver = fastmcp.FastMCP()\n"
        "@server.tool\nasync def who(ctx: fastmcp.Context): return ctx.transport"
    )
    tables = ['id = "fast"\ntarget = "fast.py"', f'id = "everything"\ntarget = {node.server_everything()!r}']
    text = "".join(f'[[extensions."{ID}".variants]]\ndescription = "d"\n{table}\n' for table in tables)
    with StdioClient([*MCP_EXT, "serve", "--config", config_file(tmp_path, text)], mode) as client:
        assert "completions" in client.open()["capabilities"]
        assert client.result("tools/call", {"name": "who"})["content"][0]["text"] == "stdio"
        echo = selecting("everything", name="echo", arguments={"message": "hi"})
        assert client.result("tools/call", echo)["content"][0]["text"] == "Echo: hi"


async def test_a_slow_tool_in_a_variant_backed_by_server_everything_finishes_as_a_task(tmp_path):
    tasks = Tasks(store=tmp_path / "tasks.db", slow_after=timedelta(milliseconds=50))
    host = host_of("a", variant("everything", target=node.server_everything()), beside=[tasks])
    async with connect(host, TasksClient(), VariantsClient(variant="everything")) as client:
        started = client.extension(TasksClient)
        handle = await started.start("trigger-long-running-operation", {"duration": 0.5, "steps": 2})
        assert handle.status == "working"
        assert "Long running operation completed" in (await started.wait(handle.task_id)).content[0].text


async def test_a_task_in_a_variant_can_ask_for_input(tmp_path):
    async def answer(ctx, params):
        return ElicitResult(action="accept", content={"said": "yes"})

    host = host_of("a", "b", beside=[Tasks(store=tmp_path / "tasks.db", modes={"ask": "always"})])
    async with connect(host, TasksClient(), VariantsClient(variant="b"), elicitation_callback=answer) as client:
        assert (await client.call_tool("ask", {"with": "Sure?"})).content[0].text == "b yes"


async def test_a_task_that_is_run_again_stays_in_the_variant_of_its_header(tmp_path):
    runs, server = [], MCPServer("main", log_level=None)

    @server.tool()
    async def work() -> str:
        runs.append(active_variant())
        if len(runs) == 1:
            await anyio.sleep_forever()
        return "done"

    def make_host():
        tasks = Tasks(store=tmp_path / "tasks.db", modes={"work": "always"}, rerun=["work"])
        views = variant("a", target=None), variant("b", target=None)
        return host_of(*views, main=server, beside=[tasks], config=config_file(tmp_path, 'limits.drain = "50ms"'))

    with listening(make_host().asgi()) as url:
        async with connect(Upstream(url=url, headers={"MCP-Server-Variant": "b"}), TasksClient()) as client:
            handle = await client.extension(TasksClient).start("work", {})
            await until(lambda: runs)
    async with connect(make_host(), TasksClient()) as client:
        assert (await client.extension(TasksClient).wait(handle.task_id)).content[0].text == "done"
    assert runs == ["b", "b"]


async def test_a_task_in_an_invalid_variant_fails_with_the_proposals_error(tmp_path):
    async with connect(
        host_of("a", beside=[Tasks(store=tmp_path / "tasks.db", modes={"who": "always"})]), TasksClient()
    ) as client:
        error = await error_of(client.call_tool("who", meta={META_KEY: "b"}))
    assert (error.code, error.message, error.data["requestedVariant"]) == (-32602, "Invalid server variant", "b")
