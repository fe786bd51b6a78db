import pytest
from mcp.server import CacheHint
from mcp.server.extension import ToolBinding

from mcp_ext_core import Extension, HostError, connect
from tests.backends.servers import Adding, fastmcp, low_level, mcpserver
from tests.support.hosts import error_of, hosting


@pytest.fixture(params=[mcpserver, low_level, fastmcp, None], ids=["MCPServer", "Server", "FastMCP", "none"])
def target(request):
    return request.param and request.param()


async def test_tools_are_listed_and_called_beside_the_targets(target, mode):
    async with connect(hosting(Adding(), target=target), mode=mode) as client:
        assert client.server_capabilities.tools is not None
        assert client.supports(Adding.identifier)
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools.keys() == {"double", "refuse", "ask", *["own"] * bool(target)}
        assert (tools["double"].description, tools["double"].meta["com.example/mark"]) == ("Twice as much.", 1)
        assert (await client.call_tool("double", {"number": 4})).structured_content == {"result": 8}
        assert (await client.call_tool("double", {"number": "four"})).is_error
        error = await error_of(client.call_tool("refuse"))
        assert (error.code, error.data) == (4003, {"why": "policy"})
        if target:
            assert (await client.call_tool("own")).content[0].text == "own"


async def test_resources_are_listed_and_read_beside_the_targets(target, mode):
    async with connect(hosting(adding := Adding(), target=target), mode=mode) as client:
        assert client.server_capabilities.resources is not None
        sizes = {resource.uri: resource.size for resource in (await client.list_resources()).resources}
        assert sizes.keys() == {"added://text", "added://data", "provided://listed", *["target://own"] * bool(target)}
        assert sizes["provided://listed"] == 6
        assert (await client.list_resource_templates()).resource_templates == []
        [text] = (await client.read_resource("added://text")).contents
        assert (text.text, text.mime_type) == ("Text", "text/markdown")
        assert (await client.read_resource("added://data")).contents[0].blob == "/w=="
        for name in ("listed", "unlisted"):
            assert (await client.read_resource(f"provided://{name}")).contents[0].text == name
        parts = (await client.read_resource("provided://folder")).contents
        assert [part.uri for part in parts] == ["provided://folder/a", "provided://folder/b"]
        assert (await error_of(client.read_resource("provided://refused"))).code == 4003
        assert (await error_of(client.read_resource("unknown://thing"))).code == -32602
        if target:
            assert (await client.read_resource("target://own")).contents[0].text == "own"
    assert adding.ran == ["listed", "unlisted", "folder", "refused"]


@pytest.mark.parametrize(
    ("name", "params", "field"),
    [("tools/call", {"name": "ask"}, "content"), ("resources/read", {"uri": "provided://asking"}, "contents")],
)
async def test_what_is_added_can_ask_for_another_round(target, name, params, field):
    async with connect(hosting(Adding(), target=target)) as client:
        first = await client.call(name, params)
        assert first["resultType"] == "input_required"
        second = await client.call(name, params | {"requestState": first["requestState"]})
        assert second[field][0]["text"] == "second round"


async def test_an_added_tool_gets_only_a_request_state_that_it_issued(target):
    async with connect(hosting(Adding(), target=target)) as client:
        assert (await error_of(client.call("tools/call", {"name": "ask", "requestState": "made up"}))).code == -32602


async def test_a_provider_that_cannot_list_fails_the_listing(target):
    class Failing(Adding):
        async def list_resources(self, ctx):
            raise OSError("secret")

    async with connect(hosting(Failing(), target=target)) as client:
        error = await error_of(client.list_resources())
        assert (error.code, "secret" in error.message) == (-32603, False)
        assert (await client.read_resource("provided://one")).contents[0].text == "one"


PUBLIC = {"cache_hints": dict.fromkeys(["resources/list", "resources/read"], CacheHint(ttl_ms=60_000, scope="public"))}


@pytest.mark.parametrize(
    ("make", "options"),
    [(mcpserver, PUBLIC), (low_level, PUBLIC), (fastmcp, {"cache_ttl": 60, "cache_scope": "public"})],
)
async def test_provided_resources_are_never_cached_for_other_users(make, options):
    async with connect(hosting(Adding(), target=make(**options))) as client:
        assert (await client.call("resources/list"))["cacheScope"] == "private"
        assert (await client.call("resources/read", {"uri": "provided://one"}))["cacheScope"] == "private"
        assert (await client.call("resources/read", {"uri": "target://own"}))["cacheScope"] == "public"


@pytest.mark.parametrize("make", [mcpserver, low_level, fastmcp])
async def test_the_target_is_as_it_was_once_the_host_has_stopped(make):
    host = hosting(Adding(), target=(target := make()))
    for _ in range(2):
        async with connect(host) as client:
            assert len((await client.list_tools()).tools) == 4
    async with connect(target) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["own"]
        assert not client.supports(Adding.identifier)


@pytest.mark.parametrize("make", [mcpserver, fastmcp])
async def test_a_tool_that_the_target_has_is_a_conflict(make):
    class Rival(Extension):
        identifier = "com.example/rival"

        def tools(self):
            return [ToolBinding(lambda: "rival", kwargs={"name": "own"})]

    with pytest.raises(HostError, match="defines the tool own, which the target already has"):
        async with connect(hosting(Rival(), target=make())):
            pass


async def test_fastmcp_keeps_its_templates_and_what_it_mounts_later():
    target = fastmcp()
    target.resource("target://items/{name}", name="items")(lambda name: name)
    async with connect(hosting(Adding(), target=target)) as client:
        target.mount(fastmcp(), namespace="late")
        assert (await client.read_resource("target://items/one")).contents[0].text == "one"
        assert (await client.read_resource("target://late/own")).contents[0].text == "own"
