"""A guard that goes by a tool's name also holds for the hashed name that FastMCP answers to."""

from contextlib import ExitStack

import pytest
from fastmcp import FastMCP, FastMCPApp
from fastmcp.server.providers.addressing import hashed_backend_name
from fastmcp.server.transforms.search import RegexSearchTransform
from mcp import MCPError

from mcp_ext_core import Extension, connect, intercept
from mcp_ext_plugins.apps import Apps
from mcp_ext_plugins.variants import META_KEY, Variant, Variants
from tests.auth.setting import RESOURCE, machines
from tests.support.hosts import calculator, error_of, hosting, listening

READ, DELETE = (hashed_backend_name("files", tool) for tool in ("read", "delete"))


def files(ran):
    """Its tools are listed under other names than those in their hashed names, and one to a page."""
    app = FastMCPApp("files")
    app.tool(lambda: ran.append("read"), name="read")
    app.tool(lambda: ran.append("delete"), name="delete")
    (server := FastMCP("disk", list_page_size=1)).add_provider(app, namespace="my")
    return server


class DenyList(Extension):
    identifier = "com.example/deny-list"
    seen: list[str] = []  # noqa: RUF012

    @intercept("tools/call", stage="watch")
    async def watch(self, ctx, call_next):
        self.seen.append(ctx.params["name"])
        return await call_next(ctx)

    @intercept("tools/call", tools=lambda self: ["my_delete"])
    async def deny(self, ctx, call_next):
        raise MCPError(4003, "Denied")


@pytest.mark.parametrize("place", ["target", "upstream", "variant"])
async def test_guards_see_the_listed_name(place, mode):
    target, extensions, params = files(ran := []), [guard := DenyList()], {}
    with ExitStack() as stack:
        if place == "upstream":
            target = stack.enter_context(listening(target.http_app()))
        elif place == "variant":
            faces = [Variant(id="sums", description=""), Variant(id="files", description="", target=target)]
            target, params = calculator(), {"_meta": {META_KEY: "files"}}
            extensions.append(Variants(variants=faces))
        async with connect(hosting(*extensions, target=target), mode=mode) as client:
            await client.call("tools/call", params | {"name": READ})
            for name in (DELETE, DELETE.removeprefix("__")):
                assert (await error_of(client.call("tools/call", params | {"name": name}))).code == 4003
    assert (ran, guard.seen) == (["read"], ["my_read", "my_delete", "my_delete"])


async def test_a_hash_of_no_listed_tool_is_refused_only_where_there_is_a_guard():
    server = files(ran := [])
    (shadowed := FastMCPApp("backups")).tool(lambda: ran.append("shadowed"), name="delete")
    server.add_provider(shadowed, namespace="my")
    call = {"name": hashed_backend_name("backups", "delete")}
    async with connect(hosting(DenyList(), target=server)) as client:
        assert "by the name that is listed" in (await error_of(client.call("tools/call", call))).message
    assert ran == []
    async with connect(hosting(target=server)) as client:
        await client.call("tools/call", call)
    assert ran == ["shadowed"]


async def test_a_view_reaches_a_tool_that_search_hides_while_apps_and_authorization_name_no_tool(mode):
    (server := files(ran := [])).add_transform(RegexSearchTransform())
    async with connect(hosting(Apps(), machines(resource=RESOURCE), target=server), mode=mode) as client:
        await client.call("tools/call", {"name": READ})
    assert ran == ["read"]


async def test_a_listed_name_that_only_looks_hashed_is_called_as_it_is():
    (server := calculator()).add_tool(lambda: "found", name="0123456789ab_search")
    async with connect(hosting(DenyList(), target=server)) as client:
        assert (await client.call_tool("0123456789ab_search")).content[0].text == "found"
