"""The client half."""

import anyio
import pytest
from mcp import MCPError
from mcp.client.caching import CacheConfig
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel

from mcp_ext_core import connect
from mcp_ext_plugins.variants import META_KEY, VariantError, VariantsClient, VariantWarning
from tests.support.hosts import config_file, error_of
from tests.variants.servers import SHARED, Shop
from tests.variants.support import ID, call, hearing, host_of, until, variant


async def who(client, **options):
    return (await client.call_tool("who", **options)).content[0].text


async def test_it_lists_the_variants_and_selects_one_for_the_connection_or_a_block(mode):
    host = host_of("a", variant("b", hints={"useCase": "ide"}), "c", "d", max_variants=3)
    async with connect(host, VariantsClient(hints={"useCase": ["ide"]}), mode=mode) as client:
        variants = client.extension(VariantsClient)
        assert [(each.id, each.description) for each in variants.available] == [(n, f"About {n}") for n in "bac"]
        assert (variants.more_available, variants.current, await who(client)) == (True, "b", "b")
        variants.select("a")
        with variants.using("c"):
            assert (variants.current, await who(client), await who(client, meta={META_KEY: "b"})) == ("c", "c", "b")
        assert await who(client) == "a"
        variants.select(None)
        assert await who(client) == "b"


async def test_its_options_come_from_the_config_file(tmp_path):
    config = config_file(tmp_path, f'[extensions."{ID}".client]\nvariant = "b"')
    async with connect(host_of("a", "b"), config=config) as client:
        assert await who(client) == "b"


async def test_one_instance_keeps_two_connections_apart():
    half = VariantsClient()
    async with connect(host_of("a", "b"), half) as first, connect(host_of("a", "b"), half) as second:
        with first.extension(VariantsClient).using("b"):
            assert (await who(first), await who(second)) == ("b", "a")


class Old(BaseModel):
    total: int


class New(BaseModel):
    cents: int


async def test_concurrent_calls_are_each_checked_against_their_own_variants_schema(mode):
    old, new = MCPServer("old", log_level=None), MCPServer("new", log_level=None)

    @old.tool(name="price")
    async def old_price() -> Old:
        await anyio.sleep(0.005)
        return Old(total=1)

    @new.tool(name="price")
    async def new_price() -> New:
        return New(cents=100)

    async def ask(name, expected):
        with client.extension(VariantsClient).using(name):
            for _ in range(5):
                assert (await client.call_tool("price")).structured_content == expected
                await client.list_tools()

    host = host_of(variant("old", target=old), variant("new", target=new))
    async with connect(host, VariantsClient(), mode=mode) as client, anyio.create_task_group() as group:
        group.start_soon(ask, "old", {"total": 1})
        group.start_soon(ask, "new", {"cents": 100})


async def test_it_warns_once_of_a_deprecated_variant(mode):
    old = variant("old", deprecation={"message": "Going", "replacement": "a", "removal_date": "2030-01-31"})
    async with connect(host_of("a", old), VariantsClient(variant="old"), mode=mode) as client:
        with pytest.warns(VariantWarning, match="'old' is deprecated.*2030-01-31.*Going.*Use 'a'") as warned:
            assert [await who(client), await who(client)] == ["old", "old"]
    assert len(warned) == 1


async def test_it_refuses_to_select_what_is_not_offered(mode):
    async with connect(host_of("a", "b"), VariantsClient(), mode=mode) as client:
        with pytest.raises(VariantError, match="Use one of: a, b"):
            client.extension(VariantsClient).select("c")


@pytest.mark.parametrize("payload", [None, {}, {"availableVariants": []}])
async def test_it_refuses_to_select_on_a_server_with_no_variants(payload, mode):
    shop = Shop("plain")
    shop.server.extensions.update({} if payload is None else {ID: payload})
    async with connect(shop.server, VariantsClient(variant="a"), mode=mode) as client:
        with pytest.raises(VariantError, match="the server has no variants"):
            await who(client)
        (variants := client.extension(VariantsClient)).select(None)
        assert (variants.available, variants.current, await who(client)) == ([], None, "plain")
    assert shop.calls == ["who"]


async def test_it_falls_back_to_the_default_once_a_variant_is_withdrawn():
    shown = [True]
    host = host_of("a", variant("b", visible=lambda _: bool(shown)))
    async with (
        connect(host, VariantsClient(variant="b")) as client,
        connect(host, VariantsClient(variant="b", fall_back=False)) as strict,
    ):
        cursor = (await client.list_tools()).next_cursor
        shown.clear()
        with pytest.warns(VariantWarning, match="withdrawn the variant 'b'"):
            assert await who(client) == "a"
        for refused in (who(strict), client.list_tools(cursor=cursor)):
            assert (await error_of(refused)).message == "Invalid server variant"


async def test_it_speaks_to_a_server_that_uses_experimental_as_the_go_implementation_does():
    async def advertise(ctx, call_next):
        result = await call_next(ctx)
        if ctx.method == "initialize":
            wanted = ctx.params["capabilities"]["experimental"][ID]["variantHints"]["hints"]["useCase"]
            result["capabilities"]["experimental"] = {ID: {"availableVariants": [{"id": wanted, "description": ""}]}}
        return result

    (server := Shop("go").server).middleware.append(advertise)
    async with connect(server, VariantsClient(hints={"useCase": "ide"}, variant="ide"), mode="legacy") as client:
        assert await call(client, None, "who", "meta") == "go (told its variant)"


async def test_a_cache_never_keeps_a_list_of_a_server_with_variants():
    (server := Shop("other").server).extensions[ID] = {"availableVariants": [{"id": "a", "description": ""}]}
    async with connect(server, VariantsClient(), cache=CacheConfig()) as client:
        assert (await client.list_tools()).ttl_ms == 0
    async with connect(server, VariantsClient(), cache=CacheConfig(default_ttl_ms=1000), mode="legacy") as client:
        with pytest.raises(ValueError, match="default_ttl_ms"):
            client.extension(VariantsClient)


@pytest.mark.parametrize("hints", [{}, {"useCase": ["ide", "chat"]}])
async def test_it_declares_the_extension_with_any_hints(hints, mode):
    declared = []

    async def note(ctx, call_next):
        if ctx.method == "tools/call":
            declared.append(ctx.session.client_capabilities.extensions[ID])
        return await call_next(ctx)

    (server := Shop("a").server).middleware.append(note)
    async with connect(server, VariantsClient(hints=hints), mode=mode) as client:
        await who(client)
    assert declared == [{"variantHints": {"hints": hints}} if hints else {}]


async def test_it_ignores_what_it_does_not_know_in_a_servers_list():
    odd = {"id": "a", "description": None, "hints": {"x/n": 5, "x/s": "s"}, "deprecationInfo": {}, "new": 1}
    (server := Shop("other").server).extensions[ID] = {
        "availableVariants": [odd, "b", {"id": 3}, {"id": "d", "hints": 1}]
    }
    async with connect(server, VariantsClient(variant="a")) as client:
        listed = client.extension(VariantsClient).available
        assert [(each.id, each.hints) for each in listed] == [("a", {"x/s": "s"}), ("d", {})]
        assert await who(client) == "other"


async def test_it_falls_back_once_and_then_reports_the_error():
    tried = []

    async def refuse(ctx, call_next):
        if ctx.method != "resources/read":
            return await call_next(ctx)
        tried.append(ctx.meta.get(META_KEY))
        raise MCPError(-32602, "Invalid server variant")

    (server := Shop("other").server).middleware.append(refuse)
    server.extensions[ID] = {"availableVariants": [{"id": "a"}]}
    async with connect(server, VariantsClient(variant="a")) as client:
        with pytest.warns(VariantWarning):
            assert (await error_of(client.read_resource(SHARED))).message == "Invalid server variant"
    assert tried == ["a", None]


async def test_it_never_sends_a_cursor_to_another_variant(mode):
    async with connect(host_of("a", "b"), VariantsClient(), mode=mode) as client:
        cursor = (await client.list_tools()).next_cursor
        with client.extension(VariantsClient).using("b"), pytest.raises(VariantError, match="from the variant 'a'"):
            await client.list_tools(cursor=cursor)
        assert (await client.list_tools(cursor=cursor)).tools[0].description == "a"


async def test_a_tools_new_schema_is_fetched_after_a_list_change():
    server = MCPServer("prices", log_level=None)

    async def new_price() -> New:
        return New(cents=100)

    @server.tool()
    async def price(ctx: Context) -> Old:
        server.remove_tool("price")
        server.add_tool(new_price, name="price")
        await ctx.session.send_tool_list_changed()
        return Old(total=1)

    async with hearing(host_of(variant("a", target=server)), "legacy", VariantsClient()) as (client, heard):
        assert (await client.call_tool("price")).structured_content == {"total": 1}
        await until(lambda: heard)
        assert (await client.call_tool("price")).structured_content == {"cents": 100}
