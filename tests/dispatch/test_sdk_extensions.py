"""Extensions that were written for the SDK alone behave on a host as they do on a bare server."""

from contextlib import nullcontext

import pytest
from mcp import MCPError, Method
from mcp.server import Extension, MethodBinding, MethodMiddleware, OutgoingMiddleware
from mcp.server.extension import ResourceBinding, ToolBinding
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.resources import TextResource
from mcp_types import CallToolResult, RequestParams, Result

from mcp_ext_core import HostError, connect
from tests.support.hosts import calculator, error_of, hosting


class Word(RequestParams):
    word: str


class Length(Result):
    length: int


class Describing(MethodMiddleware):
    async def on_list_tools(self, ctx, params, call_next):
        result = await call_next(ctx, params)
        for tool in result.tools:
            tool.title = tool.name.title()
        return result


class Plain(Extension):
    identifier = "org.example/plain"

    def __init__(self):
        self.seen = []

    def settings(self):
        return {"plain": True}

    def on_extensions_registered(self, extensions):
        self.seen.append(dict(extensions))

    def extension_lifespan(self):
        return nullcontext("open")

    def tools(self):
        async def slow(ctx: Context, word: str = "default") -> str:
            await ctx.report_progress(1)
            return word

        return [ToolBinding(slow, meta={"org.example/mark": 1})]

    def resources(self):
        return [ResourceBinding(TextResource(uri="plain://notes", name="notes", text="Notes"))]

    def methods(self):
        async def state(ctx, params):
            return {"state": ctx.extension_state(self), "word": params.word}

        async def measure(ctx, params):
            return {"length": len(params.word) or "none"}

        return [MethodBinding("plain/state", Word, state), Method("plain/length", Word, Length).server_binding(measure)]

    def middleware_layers(self):
        async def layer(ctx, call_next):
            if ctx.request_id is not None:
                self.seen.append(ctx.method)
            return await call_next(ctx)

        async def outgoing(message, send):
            self.seen.append(message.method)
            return await send(message)

        return [layer, Describing(), OutgoingMiddleware(outgoing)]

    async def intercept_tool_call(self, params, ctx, call_next):
        if params.name == "forbidden":
            raise MCPError(4003, "Forbidden")
        if params.arguments == {"word": "drop"}:
            params.arguments = None
        result = await call_next(ctx)
        self.seen.append(isinstance(result, CallToolResult))
        return result


async def visit(target, mode):
    async def on_progress(progress, total, message):
        pass

    async with connect(target, mode=mode) as client:
        return [
            client.server_capabilities,
            sorted((await client.call("tools/list"))["tools"], key=lambda tool: tool["name"]),
            await client.call("tools/call", {"name": "slow"}, progress_callback=on_progress),
            await client.call("tools/call", {"name": "slow", "arguments": {"word": "drop"}}),
            await client.call("resources/list"),
            await client.call("resources/read", {"uri": "plain://notes"}),
            await client.call("plain/state", {"word": "hi"}),
            await client.call("plain/length", {"word": "hi"}),
            await error_of(client.call("plain/length", {"word": ""})),
            await error_of(client.call("tools/call", {"name": "forbidden"})),
            await error_of(client.call("plain/unknown")),
            (await error_of(client.call("plain/state", {"word": 1}))).code,
        ]


async def test_everything_that_it_contributes_works_as_on_a_bare_server(mode):
    hosted, bare = Plain(), Plain()
    assert await visit(hosting(hosted, target=calculator()), mode) == await visit(calculator(extensions=[bare]), mode)
    assert hosted.seen == bare.seen
    assert "notifications/progress" in hosted.seen


async def test_a_required_capability_that_the_target_lacks_is_named():
    needy = Plain()
    needy.requires_capabilities = ["completions"]
    with pytest.raises(HostError, match="requires the 'completions' capability"):
        async with connect(hosting(needy, target=calculator())):
            pass


async def test_binding_a_core_method_is_refused_at_load():
    class Usurper(Plain):
        def methods(self):
            return [MethodBinding("tools/call", Word, None)]

    with pytest.raises(HostError, match=r"cannot be loaded.*tools/call"):
        async with connect(hosting(Usurper())):
            pass
