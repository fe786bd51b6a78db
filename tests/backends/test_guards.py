"""Every kind of guard sees each call once, and can deny it, whoever would have answered."""

import mcp.server
import pytest
from fastmcp.server.middleware import Middleware
from mcp import MCPError
from mcp.server import apply_extensions

from mcp_ext_core import Extension, connect, intercept, method
from tests.backends.servers import Adding, fastmcp, low_level, mcpserver
from tests.support.hosts import error_of, hosting, listening


class Policy:
    def __init__(self):
        self.seen = []
        self.denies = False

    def check(self, name):
        self.seen.append(name)
        if self.denies:
            raise MCPError(4003, "Denied")

    async def __call__(self, ctx, call_next):
        if ctx.method in ("tools/call", "resources/read", "echo"):
            self.check(ctx.params.get("name") or ctx.params["uri"])
        return await call_next(ctx)


def interceptor(policy):
    class Guard(Extension):
        identifier = "com.example/guard"

        @intercept("*")
        async def guard(self, ctx, call_next):
            return await policy(ctx, call_next)

    return Guard()


def layer(policy):
    class Guard(mcp.server.Extension):
        identifier = "com.example/guard"

        def middleware_layers(self):
            return [policy]

    return Guard()


def tool_guard(policy):
    class Guard(mcp.server.Extension):
        identifier = "com.example/guard"

        async def intercept_tool_call(self, params, ctx, call_next):
            policy.check(params.name)
            return await call_next(ctx)

    return Guard()


def fastmcp_middleware(policy):
    class Guard(Middleware):
        async def on_request(self, context, call_next):
            if context.method == "tools/call":
                policy.check(context.message.name)
            elif context.method == "resources/read":
                policy.check(str(context.message.uri))
            elif context.method == "echo":
                policy.check(context.message["name"])
            return await call_next(context)

    return Guard()


def low_level_with(*extensions, middleware=()):
    apply_extensions(server := low_level(), extensions)
    server.middleware.extend(middleware)
    return server


class Echo(Extension):
    identifier = "com.example/echo"

    @method("echo")
    async def echo(self, name: str):
        return {"name": name}


GUARDS = {
    "MCPServer middleware": lambda policy: (mcpserver(middleware=[policy]), []),
    "MCPServer layer": lambda policy: (mcpserver(extensions=[layer(policy)]), []),
    "MCPServer tool_guard": lambda policy: (mcpserver(extensions=[tool_guard(policy)]), []),
    "Server middleware": lambda policy: (low_level_with(middleware=[policy]), []),
    "Server layer": lambda policy: (low_level_with(layer(policy)), []),
    "Server tool_guard": lambda policy: (low_level_with(tool_guard(policy)), []),
    "FastMCP middleware": lambda policy: (fastmcp(middleware=[fastmcp_middleware(policy)]), []),
} | {
    f"installed on {make.__name__} {guard.__name__}": lambda policy, make=make, guard=guard: (make(), [guard(policy)])
    for make in (mcpserver, low_level, fastmcp)
    for guard in (interceptor, layer, tool_guard)
}
TOOLS = [("tools/call", {"name": "own"}), ("tools/call", {"name": "double", "arguments": {"number": 1}})]
OTHERS = [
    *(("resources/read", {"uri": uri}) for uri in ("target://own", "added://text", "provided://unlisted")),
    ("echo", {"name": "echo"}),
]


@pytest.mark.parametrize("kind", GUARDS)
async def test_a_guard_sees_each_call_once_and_can_deny_it(kind, mode):
    target, guards = GUARDS[kind](policy := Policy())
    calls = TOOLS if kind.endswith("tool_guard") else TOOLS + OTHERS
    async with connect(hosting(adding := Adding(), Echo(), *guards, target=target), mode=mode) as client:
        for call in calls:
            assert not (await client.call(*call)).get("isError")
        assert policy.seen == [params.get("name") or params["uri"] for _, params in calls]
        adding.ran.clear()
        policy.denies = True
        for call in calls:
            assert (await error_of(client.call(*call))).code == 4003
        assert adding.ran == []


@pytest.mark.parametrize("guard", [interceptor, layer, tool_guard])
async def test_a_guard_keeps_a_call_from_an_upstream(guard, mode):
    policy, upstream = Policy(), Policy()
    with listening(mcpserver(middleware=[upstream]).streamable_http_app()) as url:
        async with connect(hosting(guard(policy), target=url), mode=mode) as client:
            assert (await client.call(*TOOLS[0]))["content"][0]["text"] == "own"
            policy.denies = True
            assert (await error_of(client.call(*TOOLS[0]))).code == 4003
    assert (policy.seen, upstream.seen) == (["own", "own"], ["own"])


async def test_fastmcp_can_hide_what_is_added():
    (target := fastmcp()).disable(names={"double", "text"})
    async with connect(hosting(adding := Adding(), target=target)) as client:
        assert "double" not in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("double", {"number": 1})).is_error
        assert (await error_of(client.read_resource("added://text"))).code == -32602
    assert adding.ran == []
