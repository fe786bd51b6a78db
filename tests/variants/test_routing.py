"""Which variant answers a request, and what it is told."""

from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Annotated

import fastmcp
import mcp
import pytest
from fastmcp import FastMCP, FastMCPApp
from fastmcp.server.dependencies import get_access_token, get_http_headers
from fastmcp.server.providers.addressing import hashed_backend_name
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import Completion, ElicitResult
from pydantic import Field

from mcp_ext_core import Extension, Host, connect, intercept, principal
from mcp_ext_plugins.variants import META_KEY, active_variant
from tests.backends import servers
from tests.support.hosts import error_of, listening
from tests.support.wire import HttpClient
from tests.variants.servers import TOOLS, Shop
from tests.variants.support import ID, call, host_of, selecting, tool_call, variant, with_auth


def complete_server(name):
    server = MCPServer(name, log_level=None)
    server.tool(name="who", description=name)(lambda: name)
    server.prompt(name="who", description=name)(lambda: name)
    server.resource("who://am-i", name=name)(lambda: name)
    server.resource("who://{what}", name=name)(lambda what: name)

    @server.completion()
    async def complete(ref, argument, context):
        return Completion(values=[name])

    return server


async def test_meta_selects_the_variant_for_every_method(mode):
    requests = {
        **{f"{kind}/list": {} for kind in ("tools", "prompts", "resources", "resources/templates")},
        "tools/call": {"name": "who"},
        "prompts/get": {"name": "who"},
        "resources/read": {"uri": "who://am-i"},
        "completion/complete": {"ref": {"type": "ref/prompt", "name": "who"}, "argument": {"name": "x", "value": ""}},
    }
    host = host_of(*(variant(name, target=complete_server(name)) for name in ("first", "second")))
    async with connect(host, mode=mode) as client:
        for method, params in requests.items():
            for name, answering, other in (("second", "second", "first"), (None, "first", "second")):
                result = await client.call(method, selecting(name, **params)) | {"_meta": None}
                assert answering in str(result)
                assert other not in str(result)


def test_the_header_selects_unless_meta_does(mode):
    with listening(host_of("a", "b", "c").asgi()) as url, HttpClient(url, mode) as client:
        client.open()
        client.headers = {"MCP-Server-Variant": "b"}
        assert [client.result("tools/call", tool_call(name))["content"][0]["text"] for name in (None, "c")] == [
            "b",
            "c",
        ]
        client.headers = {"MCP-Server-Variant": "d"}
        assert client.request("tools/list")["error"]["message"] == "Invalid server variant"


@pytest.mark.parametrize("requested", ["missing", "", 5, ["a"]])
async def test_an_invalid_variant_gets_the_proposals_error(requested, mode):
    async with connect(host_of("a", "b"), mode=mode) as client:
        error = await error_of(call(client, requested))
    assert (error.code, error.message) == (-32602, "Invalid server variant")
    assert error.data == {"requestedVariant": requested, "availableVariants": ["a", "b"]}


async def test_with_no_variants_selecting_is_not_supported_and_the_target_answers(mode):
    async with connect(host_of(main=Shop("main").server), mode=mode) as client:
        assert (client.descriptor(ID), await call(client, None)) == ({}, "main")
        error = await error_of(call(client, "a"))
    assert (error.code, error.message) == (-32602, "Server variants not supported")


async def test_when_the_extension_is_off_its_key_passes_untouched(mode):
    async with connect(Host(Shop("main").server), mode=mode) as client:
        assert await call(client, "a", "who", "meta") == "main (told its variant)"


async def test_an_upstream_is_not_sent_our_selection_and_one_that_is_down_fails_alone(mode, tmp_path):
    down = variant("down", target=[str(tmp_path / "missing")])
    with listening(Host(Shop("up").server).asgi()) as url:
        async with connect(host_of(down, variant("up", target=url), "local"), mode=mode) as client:
            assert (await error_of(call(client, "down"))).code == -32603
            assert await call(client, "up", "who", "meta") == "up"
            assert await call(client, "local", "who", "meta") == "local (told its variant)"


@pytest.mark.parametrize("make", [servers.mcpserver, servers.fastmcp])
async def test_a_hidden_tool_is_as_unknown_as_a_missing_one(make, mode):
    host = host_of(variant("all", target=None), variant("none", target=None, hide_tools=["o*"]), main=make())
    async with connect(host, mode=mode) as client:
        assert (await client.call("tools/call", selecting("all", name="own")))["content"][0]["text"] == "own"
        for name in ("own", "missing"):
            error = await error_of(client.call("tools/call", selecting("none", name=name)))
            assert (error.code, error.message) == (-32602, f"Unknown tool: {name}")
            assert error.data == {"activeVariant": "none", "hint": "This tool may be available in other variants"}
        error = await error_of(client.call("resources/read", selecting("none", uri="target://missing")))
        assert error.data["activeVariant"] == "none"


async def test_a_hidden_fastmcp_tool_cannot_be_called_by_its_hashed_name():
    (app := FastMCPApp("till")).tool(name="pay", model=True)(lambda: "paid")
    (main := FastMCP("shop")).add_provider(app, namespace="till")
    alias = hashed_backend_name("till", "pay")
    host = host_of(variant("all", target=None), variant("none", target=None, hide_tools=["till_pay"]), main=main)
    async with connect(host) as client:
        assert (await client.call("tools/call", selecting("all", name=alias)))["content"][0]["text"] == "paid"
        assert (await error_of(client.call("tools/call", selecting("none", name=alias)))).code == -32602


async def all_tools(client, name):
    page = await client.call("tools/list", selecting(name))
    rest = await client.call("tools/list", selecting(name, cursor=page["nextCursor"]))
    return {tool["name"]: tool["description"] for tool in page["tools"] + rest["tools"]}


async def test_a_view_filters_tools_and_replaces_descriptions_for_itself_alone(mode):
    view = variant("view", target=None, tools=["who", "*o*e"], hide_tools=["remove"], descriptions={"who": "Short"})
    async with connect(host_of(view, variant("all", target=None), main=(shop := Shop("main")).server), mode=mode) as c:
        assert await all_tools(c, "view") == {"who": "Short"}
        assert await all_tools(c, "all") == dict.fromkeys(TOOLS, "main")
        assert (await error_of(call(c, "view", "change"))).code == -32602
    assert shop.calls == []


async def test_a_tool_name_that_matches_nothing_is_reported(caplog):
    async with connect(host_of(variant("a", target=servers.mcpserver(), hide_tools=["onw"]))) as client:
        await client.list_tools()
    assert "names the tool 'onw'" in caplog.text


async def test_a_cursor_is_bound_to_its_variant(mode):
    async with connect(host_of("a", "b"), mode=mode) as client:
        cursor = (await client.call("tools/list"))["nextCursor"]
        error = await error_of(client.call("tools/list", selecting("b", cursor=cursor)))
        assert (error.code, error.message) == (-32602, "Cursor invalid for requested variant")
        assert error.data == {"cursorVariant": "a", "requestedVariant": "b"}
        error = await error_of(client.call("tools/list", {"cursor": "page.2"}))
        assert (error.code, error.data) == (-32602, {"activeVariant": "a"})


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.text(min_size=1))
@pytest.mark.anyio
async def test_any_id_survives_in_a_cursor(name):
    async with connect(host_of(variant(name), variant(f"{name}."))) as client:
        assert await all_tools(client, name) == dict.fromkeys(TOOLS, name)


@pytest.mark.parametrize("question", ["stateless", "with state"])
@pytest.mark.parametrize("make_main", [servers.low_level, servers.mcpserver, servers.fastmcp])
async def test_a_round_of_input_is_bound_to_its_variant(question, make_main):
    async def never(ctx, params):
        return ElicitResult(action="cancel")

    async with connect(host_of("a", "b", main=make_main()), elicitation_callback=never) as client:
        asked = await client.call("tools/call", tool_call("b", "ask", question))
        answers = {"q": {"action": "accept", "content": {"said": "yes"}}}
        retry = {"requestState": asked["requestState"], "inputResponses": answers}
        error = await error_of(client.call("tools/call", tool_call("a", "ask", question) | retry))
        assert (error.code, error.message) == (-32602, "Invalid or expired requestState")
        assert (await client.call("tools/call", tool_call("b", "ask", question) | retry))["content"][0][
            "text"
        ] == "b yes"


async def test_a_caching_client_never_gets_one_variants_answer_for_another():
    async with host_of("a", "b").running() as server, mcp.Client(server) as client:
        for meta, name in (({META_KEY: "b"}, "b"), (None, "a")):
            page = await client.list_tools(meta=meta)
            assert (page.tools[0].description, page.ttl_ms, page.cache_scope) == (name, 0, "private")
            assert (await client.read_resource("shop://shared", meta=meta)).contents[0].text == name
        assert (client.session.discover_result.ttl_ms, client.session.discover_result.cache_scope) == (0, "private")


def test_an_inner_handler_sees_the_callers_auth_headers_and_context_and_its_own_lifespan(mode):
    request_mark, lives = ContextVar("mark"), []

    class Marking(Extension):
        identifier = "com.example/marking"

        @intercept("tools/call")
        async def mark(self, ctx, call_next):
            request_mark.set("marked")
            return await call_next(ctx)

    @asynccontextmanager
    async def lifespan(server):
        lives.append("opened")
        yield {"pool": server.name}
        lives.append("closed")

    sdk, fast = MCPServer("sdk", lifespan=lifespan, log_level=None), fastmcp.FastMCP("fast", lifespan=lifespan)

    @sdk.tool(name="who")
    async def on_sdk(ctx: Context) -> str:
        request = ctx.request_context
        seen = principal().subject, request.request.headers["x-team"], request.lifespan_context["pool"]
        return " ".join([*seen, request_mark.get(), active_variant()])

    @fast.tool(name="who")
    async def on_fastmcp(ctx: fastmcp.Context) -> str:
        seen = get_access_token().token, get_http_headers()["x-team"], ctx.lifespan_context["pool"]
        return " ".join([*seen, request_mark.get(), active_variant()])

    variants = variant("a", target=sdk), variant("b", target=fast), variant("c", target=sdk)
    host = host_of(*variants, main=with_auth(), beside=[Marking()])
    headers = {"Authorization": "Bearer ada", "X-Team": "blue"}
    with listening(host.asgi()) as url, HttpClient(url, mode, headers=headers) as client:
        client.open()
        answers = [client.result("tools/call", selecting(name, name="who"))["content"][0]["text"] for name in "abc"]
    assert answers == ["ada blue sdk marked a", "ada blue fast marked b", "ada blue sdk marked c"]
    assert lives == ["opened", "opened", "closed", "closed"]


def test_selecting_a_variant_grants_nothing_that_the_token_does_not(mode):
    inner = fastmcp.FastMCP("inner")
    inner.tool(lambda: "done", name="drop", auth=fastmcp.server.auth.require_scopes("admin"))
    with listening(host_of(variant("a", target=inner), main=with_auth()).asgi()) as url:
        for token, outcome in (("ada:admin", "result"), ("bob:read", "error")):
            with HttpClient(url, mode, headers={"Authorization": f"Bearer {token}"}) as client:
                client.open()
                assert outcome in client.request("tools/call", selecting("a", name="drop"))


@pytest.mark.parametrize("has_lookup", [True, False])
def test_the_headers_of_a_call_are_checked_against_the_variants_own_tool(has_lookup):
    inner = MCPServer("inner", log_level=None)

    @inner.tool()
    def where(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    if not has_lookup:
        inner._lowlevel_server.get_tool_input_schema = None
    params = selecting("b", name="where", arguments={"region": "eu"})
    with listening(host_of("a", variant("b", target=inner)).asgi()) as url:
        for region, outcome in (("eu", "result"), ("us", "error")):
            with HttpClient(url, headers={"Mcp-Param-Region": region}) as client:
                assert outcome in client.request("tools/call", params)


async def test_what_the_hosts_extensions_add_is_in_every_variant(mode):
    variants = "low", variant("sdk", target=servers.mcpserver()), variant("fast", target=servers.fastmcp())
    async with connect(host_of(*variants, beside=[servers.Adding()]), mode=mode) as client:
        for name in ("low", "sdk", "fast"):
            result = await client.call("tools/call", selecting(name, name="double", arguments={"number": 2}))
            assert result["content"][0]["text"] == "4"


async def test_a_variants_tool_that_exits_fails_its_call_alone(mode):
    async def leave():
        raise SystemExit(1)

    (inner := MCPServer("inner", log_level=None)).add_tool(leave)
    async with connect(host_of("a", variant("b", target=inner)), mode=mode) as client:
        error = await error_of(client.call("tools/call", selecting("b", name="leave")))
        assert (error.code, error.message, await call(client, "a")) == (-32603, "Internal server error", "a")


@pytest.mark.parametrize("make", [lambda: complete_server("b"), servers.fastmcp], ids=["MCPServer", "FastMCP"])
async def test_a_prompt_or_resource_that_is_not_found_names_the_active_variant(make, mode):
    async with connect(host_of("a", variant("b", target=make())), mode=mode) as client:
        for method, params in (("prompts/get", {"name": "missing"}), ("resources/read", {"uri": "missing://x"})):
            assert (await error_of(client.call(method, selecting("b", **params)))).data["activeVariant"] == "b"


async def test_middleware_that_a_variants_server_gains_later_sees_its_calls():
    async def refuse(ctx, call_next):
        raise mcp.MCPError(4003, "Refused")

    async with connect(host_of(variant("a", target=(shop := Shop("a")).server))) as client:
        assert await call(client, "a") == "a"
        shop.server.middleware.append(refuse)
        assert (await error_of(call(client, "a"))).code == 4003
