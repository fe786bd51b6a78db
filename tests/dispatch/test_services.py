"""What lets an extension split a call off, or choose what answers it."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from mcp import MCPError
from mcp.server import MCPServer, Server
from mcp.server.mcpserver import Context
from mcp_types import ListToolsResult

from mcp_ext_core import Extension, HostError, connect, intercept, method, redirect, session_state
from tests.support.hosts import calculator, config_file, error_of, hosting

ADD = {"name": "add", "arguments": {"a": 2, "b": 3}}


class Redacting(Extension):
    identifier = "com.example/redacting"
    seen: list[dict] = []  # noqa: RUF012

    @intercept("tools/call")
    async def redact(self, ctx, call_next):
        if ctx.params["name"] == "forbidden":
            raise MCPError(4003, "Denied")
        result = await call_next(ctx)
        self.seen.append(result["structuredContent"])
        return result | {"structuredContent": {"result": 0}}


class Routing(Extension):
    identifier = "com.example/routing"
    other: MCPServer

    @asynccontextmanager
    async def extension_lifespan(self):
        yield await self.host.open_backend(self.other)

    @intercept("tools/call", stage="route")
    async def route(self, ctx, call_next):
        return await ctx.extension_state(self).answer(ctx)

    @method("open")
    async def open(self):
        with pytest.raises(HostError, match="Open it in the lifespan"):
            await self.host.open_backend(self.other)
        return {"refused": True}


def multiplier():
    server = MCPServer("multiplier", log_level=None)

    @server.tool()
    async def add(a: int, b: int, ctx: Context) -> int:
        await ctx.report_progress(1)
        return a * b

    return server


async def test_a_routed_backend_answers_its_caller_behind_the_guards(mode):
    progress = asyncio.Queue()
    host = hosting(Routing(other=multiplier()), guard := Redacting(), target=calculator())
    async with connect(host, mode=mode) as client:
        result = await client.call("tools/call", ADD, progress_callback=lambda done, *_: progress.put(done))
        assert await progress.get() == 1
        assert (await error_of(client.call("tools/call", {"name": "forbidden"}))).code == 4003
    assert (guard.seen, result["structuredContent"]) == ([{"result": 6}], {"result": 0})


async def test_a_backend_cannot_be_opened_once_the_host_serves():
    async with connect(hosting(Routing(other=multiplier()))) as client:
        assert (await client.call("open"))["refused"]


async def test_a_redirected_call_outlives_its_request_and_passes_the_guards(mode):
    sent, calls = [], []

    async def collect(name, params):
        sent.append((name, params["progress"]))

    class Splitting(Extension):
        identifier = "com.example/splitting"

        @intercept("tools/call", stage="front")
        async def split(self, ctx, call_next):
            calls.append(call_next(redirect(ctx, collect)))
            return {"content": []}

    async with connect(hosting(Splitting(), guard := Redacting(), target=multiplier()), mode=mode) as client:
        assert (await client.call("tools/call", ADD | {"_meta": {"progressToken": 1}}))["content"] == []
        assert guard.seen == []
        assert (await calls[0])["structuredContent"] == {"result": 0}
    assert (guard.seen, sent) == ([{"result": 6}], [("notifications/progress", 1)])


async def test_the_hosts_own_call_passes_the_guards_but_not_the_front():
    class Calling(Extension):
        identifier = "com.example/calling"

        @intercept("tools/call", stage="front")
        async def refuse(self, ctx, call_next):
            raise MCPError(4000, "The front")

        @method("again")
        async def again(self, call: dict, _meta: dict):
            return await self.host.call("tools/call", call | {"_meta": _meta}, lambda *_: asyncio.sleep(0))

    async with connect(hosting(Calling(), guard := Redacting(), target=calculator())) as client:
        assert (await client.call("again", {"call": ADD}))["structuredContent"] == {"result": 0}
        assert (await error_of(client.call("again", {"call": {"name": "forbidden"}}))).code == 4003
        assert (await error_of(client.call("again", {"call": {"name": 5}}))).code == -32602
    assert guard.seen == [{"result": 5}]


class Asking(Extension):
    identifier = "com.example/asking"

    @method("facts")
    async def facts(self):
        own = [name for name in ("facts", "tools/call", "unknown") if self.host.has_method(name)]
        return {"target": self.host.target_id, "drain": self.host.drain / timedelta(seconds=1), "own": own}

    @method("visit")
    async def visit(self, ctx):
        state = session_state(ctx)
        state["visits"] = state.get("visits", 0) + 1
        return {"visits": state["visits"]}


async def test_an_extension_learns_its_target_the_drain_and_who_answers(tmp_path):
    async def facts(target):
        async with connect(hosting(Asking(), target=target, config=config)) as client:
            return await client.call("facts")

    config = config_file(tmp_path, '[limits]\ndrain = "3s"')
    first, again, other = [await facts(make()) for make in (calculator, calculator, multiplier)]
    assert first["target"] == again["target"] != other["target"]
    assert (first["drain"], first["own"]) == (3, ["facts"])


async def test_session_state_lasts_for_one_session_or_else_one_request(mode):
    host = hosting(Asking())
    async with connect(host, mode=mode) as one, connect(host, mode=mode) as another:
        visits = [(await client.call("visit"))["visits"] for client in (one, one, another)]
    assert visits == [1, 2 if mode == "legacy" else 1, 1]


async def test_an_extension_that_never_starts_is_given_up(tmp_path):
    class Waiting(Extension):
        identifier = "com.example/waiting"

        @asynccontextmanager
        async def extension_lifespan(self):
            yield await self.host.wait_until_serving()

    host = hosting(Waiting(), config=config_file(tmp_path, '[limits]\nstart = "50ms"'))
    with pytest.raises(HostError, match=r"limits\.start"):
        async with host.running():
            pass


async def test_a_list_of_tools_that_never_ends_leaves_them_unchecked(caplog):
    async def list_tools(ctx, params):
        return ListToolsResult(tools=[], next_cursor="again")

    class Checking(Extension):
        identifier = "com.example/checking"

        @method("check")
        async def check(self):
            return {"checked": await self.host.check_tools("watched", ["add"])}

    async with connect(hosting(Checking(), target=Server("endless", on_list_tools=list_tools))) as client:
        assert (await client.call("check"))["checked"] is False
    assert "over 1000 pages" in caplog.text
