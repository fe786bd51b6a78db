"""Lists that are kept for each variant, by the server and by the client."""

from datetime import timedelta

import anyio
import pytest

from mcp_ext_core import Extension, connect, intercept, notify
from mcp_ext_plugins.variants import VariantsClient, active_variant
from tests.support.hosts import config_file, listening
from tests.support.wire import HttpClient
from tests.variants.servers import Shop
from tests.variants.support import ID, hearing, host_of, selecting, subscribed, until, variant, with_auth


async def described(client, name, **params):
    return (await client.call("tools/list", selecting(name, **params)))["tools"][0]["description"]


def views_of(shop, **options):
    return host_of(variant("a", target=None), variant("b", target=None), main=shop.server, **options)


class NamedByVariant(Shop):
    async def list_tools(self, ctx, params):
        self.name = active_variant()
        return await super().list_tools(ctx, params)


async def test_the_server_keeps_each_page_of_each_variants_list():
    host = views_of(shop := NamedByVariant("main"))
    async with connect(host) as first, connect(host) as second:
        for client in (first, second):
            assert [await described(client, name) for name in "ab"] == ["a", "b"]
            page = await client.call("tools/list")
            rest = await client.call("tools/list", {"cursor": page["nextCursor"]})
            assert (page["tools"][0]["name"], rest["tools"][0]["name"], page["ttlMs"]) == ("who", "touch", 0)
    assert shop.listings == 3


@pytest.mark.parametrize("caching", [{"ttl_ms": 0}, {"ttl_ms": 1}, {"cache_scope": "private"}], ids=str)
async def test_the_server_keeps_no_list_longer_or_more_widely_than_its_backend_allows(caching):
    async with connect(views_of(shop := Shop("old", **caching))) as client:
        assert await described(client, "a") == "old"
        shop.name = "new"
        await anyio.sleep(0.005)
        assert await described(client, "a") == "new"


def test_the_server_keeps_lists_apart_by_token_and_by_capabilities():
    host = host_of(variant("a", target=(shop := Shop("a")).server), main=with_auth())
    with listening(host.asgi()) as url:
        for token, capabilities in [("ada", {}), ("bob", {}), ("ada", {"sampling": {}})] * 2:
            with HttpClient(url, headers={"Authorization": f"Bearer {token}"}, capabilities=capabilities) as client:
                client.result("tools/list")
    assert shop.listings == 3


async def test_a_change_or_a_new_listener_makes_the_server_ask_again_for_every_view():
    async with hearing(views_of(shop := Shop("first")), "auto") as (client, heard):
        assert await described(client, "b") == "first"
        shop.name = "unheard"
        async with subscribed(client, heard, "a"):
            assert await described(client, "b") == "unheard"
            shop.name = "announced"
            await shop.change()
            await until(lambda: heard.of("list_changed"))
            assert await described(client, "b") == "announced"


async def test_a_list_that_a_change_has_overtaken_is_not_kept():
    class Changing(Shop):
        async def list_tools(self, ctx, params):
            page = await super().list_tools(ctx, params)
            if self.name == "old":
                self.name = "new"
                await notify(ctx, "notifications/tools/list_changed")
            return page

    async with connect(views_of(Changing("old"))) as client:
        assert [await described(client, "a") for _ in range(2)] == ["old", "new"]


async def test_a_guard_sees_each_kept_list_as_its_backend_gave_it():
    class Shouting(Extension):
        identifier = "com.example/shouting"

        @intercept("tools/list")
        async def shout(self, ctx, call_next):
            page = await call_next(ctx)
            page["tools"][0]["description"] += "!"
            return page

    async with connect(views_of(shop := Shop("main"), beside=[Shouting()])) as client:
        assert ([await described(client, "a") for _ in range(3)], shop.listings) == (["main!"] * 3, 1)


async def test_the_oldest_pages_go_once_they_take_too_much_memory():
    async with connect(views_of(shop := Shop("x" * 1_500_000))) as client:  # Pages of 6 MB.
        page = await client.call("tools/list", selecting("a"))
        await described(client, "b")
        await described(client, "a", cursor=page["nextCursor"])
        await described(client, "b", cursor=(await client.call("tools/list", selecting("b")))["nextCursor"])
        assert shop.listings == 4
        await described(client, "a")
        assert shop.listings == 5


async def test_the_client_keeps_each_variants_list_until_that_variant_announces_a_change(mode):
    a, b = Shop("a", ttl_ms=0), Shop("b", ttl_ms=0)
    host = host_of(variant("a", target=a.server), variant("b", target=b.server))
    half = VariantsClient(cache_lists=timedelta(hours=1))
    async with hearing(host, mode, half) as (client, heard), subscribed(client, heard, "b"):
        assert [await described(client, name) for name in (None, "b")] == ["a", "b"]
        a.name, b.name = "new a", "new b"
        assert [await described(client, name) for name in "ab"] == ["a", "b"]
        await b.change()
        await until(lambda: heard.of("list_changed"))
        assert [await described(client, name) for name in "ab"] == ["a", "new b"]


async def test_a_change_that_names_no_variant_makes_the_client_list_each_again(tmp_path):
    (shop := Shop("old")).server.extensions[ID] = {"availableVariants": [{"id": "a"}, {"id": "b"}]}
    config = config_file(tmp_path, f'[extensions."{ID}".client]\ncache_lists = "1h"')
    async with hearing(shop.server, "legacy", config=config) as (client, heard):
        assert ([await described(client, name) for name in "abab"], shop.listings) == (["old"] * 4, 2)
        shop.name = "new"
        await shop.change()
        await until(lambda: heard)
        assert [await described(client, name) for name in "ab"] == ["new", "new"]
