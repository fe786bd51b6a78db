"""An upstream with extensions on top, and with the SDK's own client in front."""

import string
import sys
from unittest.mock import AsyncMock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server.extension import ToolBinding
from mcp_types import ElicitResult

from mcp_ext_core import Extension, Host, Upstream, connect, intercept
from tests.support.hosts import config_file, hosting, listening, wait_until
from tests.support.wire import MODERN, HttpClient, StdioClient
from tests.upstream.puppet import META
from tests.upstream.stage import ASKABLE, call, elicit, over_http, seen, serving

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
)


class Stamp(Extension):
    identifier = "com.example/stamp"

    def tools(self):
        async def today() -> str:
            return "Monday"

        return [ToolBinding(today)]

    @intercept("tools/call")
    async def stamp(self, ctx, call_next):
        return await call_next(ctx) | {"x-stamp": True}


def test_an_extension_adds_to_the_upstream_and_takes_nothing_away(stage, era, mode):
    with listening(hosting(Stamp(), target=stage.command(era)).asgi()) as url, over_http(url, mode) as client:
        assert client.greeting["capabilities"]["extensions"].keys() == {"org.puppet/own", "com.example/stamp"}
        page = client.result("tools/list")
        assert (page["x-page"], page["tools"][0]["x-tool"], page["tools"][-1]["name"]) == (1, 1, "today")
        assert client.result("tools/call", {"name": "today"})["content"][0]["text"] == "Monday"
        result = client.result(*call(["reply", {"result": {"content": [], "x-own": 1}}]))
        assert (result["x-own"], result["x-stamp"]) == (1, True)


def test_with_tasks_on_a_clients_calls_reach_the_same_process_as_its_other_requests(stage, era):
    app = Host(stage.command(era), enable="tasks").asgi()
    with listening(app) as url, over_http(url, "auto", capabilities={"extensions": {f"{META}tasks": {}}}) as client:
        client.result(*call())
        assert stage.heard("tools/call")["by"] == client.result("org.puppet/run")["structuredContent"]["by"]


async def test_the_sdks_client_lists_calls_and_answers(stage, era, mode):
    async def answer(context, params):
        return ElicitResult(action="accept", content={"to": params.message})

    with stage.serving(era) as url:
        async with connect(url, mode=mode, elicitation_callback=answer) as client:
            assert "for-elicitation" in {tool.name for tool in (await client.list_tools()).tools}
            result = await client.call_tool("run", {"steps": [elicit("A"), elicit("B")]})
    assert [answer["content"]["to"] for answer in result.structured_content["answers"]] == ["A", "B"]


async def test_a_client_in_the_hosts_own_process_keeps_its_upstream(stage, mode):
    async def answer(context, params):
        return ElicitResult(action="decline")

    async with connect(Host(stage.command("old")), mode=mode, elicitation_callback=answer) as client:
        first, second = [await client.call_tool("run", {"steps": [elicit("Sure?")]}) for _ in range(2)]
    assert first.structured_content["by"] == second.structured_content["by"]
    assert second.structured_content["answers"] == [{"action": "decline"}]


async def test_calls_that_no_client_waits_for_do_not_pass_for_one_clients(stage):
    class Worker(Extension):
        identifier = "com.example/worker"

    async def run_task():
        envelope = {f"{META}protocolVersion": MODERN, f"{META}clientCapabilities": ASKABLE}
        return (await worker.host.call(*call(meta=envelope), AsyncMock()))["structuredContent"]["by"]

    async with hosting(worker := Worker(), target=stage.command("old")).running():
        assert await run_task() != await run_task()


HOST_THAT_CALLS = """
import sys
from unittest.mock import AsyncMock
from mcp_ext_core import Extension, Host, Upstream, method

class Worker(Extension):
    identifier = "com.example/worker"

    @method("com.example/worker/run")
    async def run(self, task: dict) -> dict:
        return await self.host.call("tools/call", task, AsyncMock())

host = Host(Upstream(command=sys.argv[1:], idle=0.1))
host.install(Worker())
host.run()
"""


def test_behind_stdio_such_a_call_stays_off_the_clients_process_and_its_own_idles_out(stage):
    with StdioClient([sys.executable, "-c", HOST_THAT_CALLS, *stage.command("old")], capabilities=ASKABLE) as client:
        own, task = seen(client)["by"], client.message(*call())["params"]
        assert client.result("com.example/worker/run", {"task": task})["structuredContent"]["by"] != own
        wait_until(lambda: stage.processes() == {own})
        assert seen(client)["by"] == own


def test_older_clients_are_served_without_sessions_too(stage, era):
    config = config_file(stage.folder, "[http]\nstateless = true")
    with serving(stage.command(era), config) as url, HttpClient(url, "legacy") as client:
        assert "tasks" not in client.open()["capabilities"]
        assert seen(client)["by"] == seen(client)["by"]


@pytest.mark.parametrize(("mode", "era"), [("auto", "old"), ("legacy", "new")])
def test_any_json_crosses_the_bridge_both_ways(stage, mode, era):
    with stage.serving(era) as url, over_http(url, mode) as client:

        @settings(max_examples=40, derandomize=True, deadline=None, database=None)
        @given(JSON)
        def check(value):
            params = seen(client, value=value, meta={"value": value})["params"]
            assert repr(params["arguments"]["value"]) == repr(params["_meta"]["value"]) == repr(value)

        check()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.text(string.ascii_letters + string.digits + "-_.+=", min_size=1).map("S3{}".format))
def test_the_name_of_an_upstream_shows_no_secret(secret):
    words = ["--api-key", secret, f"--token={secret}", f"PASSWORD={secret}", f"postgresql://me:{secret}@db/shop"]
    for upstream in (Upstream(command=["server", *words]), Upstream(url=f"https://{secret}@server/mcp?k={secret}")):
        assert "server" in str(upstream)
        assert secret not in f"{upstream} {upstream!r}"
