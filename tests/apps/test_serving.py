"""What clients with and without Apps get, from every kind of target."""

import base64
import json
from dataclasses import replace

import mcp.server.apps as sdk_apps
import mcp_types as types
import pytest
from mcp.client.extension import advertise
from mcp.server import CacheHint, Server

from mcp_ext_core import Extension, connect, intercept
from mcp_ext_plugins.apps import Apps, AppsClient
from mcp_ext_plugins.variants import META_KEY, Variant, Variants
from tests.backends import servers
from tests.support import node
from tests.support.hosts import calculator, config_file, error_of, hosting, listening

DATA = {"city": "Zürich", "degrees": 21}
TARGETS = [
    (servers.mcpserver, "own"),
    (servers.fastmcp, "own"),
    (servers.low_level, "own"),
    (node.server_everything, "echo"),
]


async def tools_of(client, **options):
    return {tool.name: tool for tool in (await client.list_tools(**options)).tools}


def wordless():
    """Lists its tools one to a page. All but `worded` return data alone."""
    names = ["weather", "worded", "plain"]

    async def list_tools(ctx, params):
        index = int(params.cursor or 0)
        tool = types.Tool(name=names[index], input_schema={"type": "object"}, _meta={"com.example/kept": 1})
        return types.ListToolsResult(tools=[tool], next_cursor=str(index + 1) if index < 2 else None)

    async def call_tool(ctx, params):
        words = [types.TextContent(type="text", text="Warm")] if params.name == "worded" else []
        return types.CallToolResult(content=words, structured_content=DATA)

    hints = {"tools/list": CacheHint(ttl_ms=60_000, scope="public")}
    return Server("wordless", on_list_tools=list_tools, on_call_tool=call_tool, cache_hints=hints)


@pytest.mark.parametrize(("target", "name"), TARGETS)
async def test_a_view_and_visibility_are_attached_to_any_targets_tool(page, target, name, mode):
    host = hosting(Apps(views={name: page}, visibility={name: ["app"]}), target=target())
    async with connect(host, AppsClient(), mode=mode) as client, connect(host, mode=mode) as without_apps:
        assert client.descriptor(Apps.identifier) == {}
        tool = (await tools_of(client))[name]
        assert tool.meta["ui"]["visibility"] == ["app"]
        assert (await client.extension(AppsClient).view_of(tool)).html == page.read_text(encoding="utf-8")
        assert not (await client.call_tool(name, {"message": "Hi"} if name == "echo" else {})).is_error
        assert name not in await tools_of(without_apps)
        assert (await tools_of(client, cache_mode="bypass"))[name] == tool


async def test_an_upstream_that_has_no_resources_gets_a_view(page, mode):
    host = hosting(Apps(views={"list_directory": page}), target=node.server_filesystem(page.parent))
    async with connect(host, AppsClient(), mode=mode) as client:
        assert client.server_capabilities.resources is not None
        assert "Café" in (await client.extension(AppsClient).view_of((await tools_of(client))["list_directory"])).html


async def test_a_client_that_cannot_show_html_is_one_without_apps(mode):
    host = hosting(Apps(visibility={"add": ["app"]}), target=calculator())
    async with connect(host, advertise(Apps.identifier, {"mimeTypes": ["text/uri-list"]}), mode=mode) as client:
        assert await tools_of(client) == {}


async def test_an_older_client_on_stateless_http_still_gets_views_and_can_call_their_tools(page):
    config = config_file(page.parent, "[http]\nstateless = true")
    apps = Apps(views={"weather": page}, visibility={"worded": ["app"]})
    with listening(hosting(apps, target=wordless(), config=config).asgi()) as url:
        async with connect(url, AppsClient(), mode="legacy") as client:
            weather, plain = await client.extension(AppsClient).tools_for("app")
            assert "Café" in (await client.extension(AppsClient).view_of(weather)).html
            assert plain.name == "plain"
            assert (await client.call("tools/call", {"name": "worded"}))["structuredContent"] == DATA


@pytest.mark.parametrize("halves", [[], [AppsClient()]], ids=["without Apps", "with Apps"])
async def test_data_becomes_text_where_a_tool_with_a_view_has_no_words(page, halves, mode):
    host = hosting(Apps(views={"weather": page, "worded": page}), target=wordless())
    async with connect(host, *halves, mode=mode) as client:
        for name, texts in {"weather": [json.dumps(DATA, ensure_ascii=False)], "worded": ["Warm"], "plain": []}.items():
            assert [block["text"] for block in (await client.call("tools/call", {"name": name}))["content"]] == texts


async def test_the_name_that_an_outer_interceptor_gives_a_call_decides_its_text(page):
    class Swap(Extension):
        identifier = "com.example/swap"

        @intercept("tools/call")
        async def swap(self, ctx, call_next):
            return await call_next(replace(ctx, params={**ctx.params, "name": names[ctx.params["name"]]}))

    names = {"plain": "weather", "weather": "plain"}
    async with connect(hosting(Swap(), Apps(views={"weather": page}), target=wordless())) as client:
        assert [len((await client.call("tools/call", {"name": name}))["content"]) for name in names] == [1, 0]


async def test_a_call_whose_name_is_no_string_is_refused(page):
    async with connect(hosting(Apps(views={"add": page}), target=calculator())) as client:
        assert (await error_of(client.call("tools/call", {"name": ["add"]}))).code == types.INVALID_PARAMS


async def test_tools_on_every_page_are_described_and_no_shared_cache_keeps_them(page, caplog):
    apps = Apps(views={"plain": page}, visibility={"worded": ["app"], "weather": ["model"]})
    async with connect(hosting(apps, target=wordless()), AppsClient()) as client:
        assert (await client.list_tools()).cache_scope == "private"
        weather, plain = await client.extension(AppsClient).tools_for("model")
        assert [tool.name for tool in await client.extension(AppsClient).tools_for("app")] == ["worded", "plain"]
    assert weather.meta == {"com.example/kept": 1, "ui": {"visibility": ["model"]}}
    assert plain.meta == {"com.example/kept": 1, "ui": {"resourceUri": "ui://mcp-ext/plain.html"}}
    assert caplog.records == []


async def test_the_targets_own_views_stay_and_its_app_only_tools_are_hidden(page, mode):
    own = sdk_apps.Apps()
    own.tool(resource_uri="ui://own/view", visibility=["app"], name="refresh")(lambda: "fresh")
    own.add_html_resource("ui://own/view", "<p>Own</p>")
    host = hosting(Apps(views={"add": page}), target=calculator(extensions=[own]))
    async with connect(host, AppsClient(), mode=mode) as client, connect(host, mode=mode) as without_apps:
        views = {
            name: await client.extension(AppsClient).view_of(tool) for name, tool in (await tools_of(client)).items()
        }
        assert views["refresh"].html == "<p>Own</p>"
        assert "Café" in views["add"].html
        assert (await tools_of(without_apps)).keys() == {"add"}


async def test_a_tool_of_a_variant_gets_its_view(page, mode):
    faces = [Variant(id="main", description="Main"), Variant(id="sums", description="Sums", target=calculator())]
    host = hosting(Apps(views={"add": page}), Variants(variants=faces), target=servers.mcpserver())
    async with connect(host, AppsClient(), mode=mode) as client:
        assert (await tools_of(client)).keys() == {"own"}
        uri = (await tools_of(client, meta={META_KEY: "sums"}))["add"].meta["ui"]["resourceUri"]
        assert "Café" in (await client.read_resource(uri, meta={META_KEY: "sums"})).contents[0].text


async def test_the_client_takes_a_view_as_a_blob_and_refuses_what_is_no_view():
    async def read_resource(ctx, params):
        kind = sdk_apps.APP_MIME_TYPE if params.uri == "ui://blob" else "text/html"
        blob = types.BlobResourceContents(uri=params.uri, mime_type=kind, blob=base64.b64encode("é".encode()).decode())
        return types.ReadResourceResult(contents=[blob])

    def tool(uri):
        return types.Tool(name="tool", input_schema={"type": "object"}, _meta={"ui": {"resourceUri": uri}})

    async with connect(Server("views", on_read_resource=read_resource), AppsClient()) as client:
        apps = client.extension(AppsClient)
        assert (await apps.view_of(tool("ui://blob"))).html == "é"
        with pytest.raises(ValueError, match="no content of the type"):
            await apps.view_of(tool("ui://page"))
        with pytest.raises(ValueError, match="must be a ui:// resource"):
            await apps.view_of(tool("https://example.com"))
