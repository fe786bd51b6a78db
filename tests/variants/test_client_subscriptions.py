"""How the client half keeps a session's subscriptions in their variants."""

from contextlib import asynccontextmanager

import anyio
import pytest

from mcp_ext_core import notify
from mcp_ext_plugins.variants import META_KEY, VariantsClient
from tests.support.hosts import error_of
from tests.variants.servers import SHARED, Shop
from tests.variants.support import ID, hearing, host_of, selecting, until, variant


@asynccontextmanager
async def two_shops():
    a, b = Shop("a"), Shop("b")
    host = host_of(variant("a", target=a.server), variant("b", target=b.server))
    async with hearing(host, "legacy", VariantsClient(variant="b")) as (client, heard):
        yield client, heard, a, b


class Foreign:
    """Another implementation's server. A `ping` makes it announce a change, in the variant named by `changed`."""

    def __init__(self):
        self.requests = []
        self.may_subscribe = anyio.Event()
        self.may_subscribe.set()
        self.server = Shop("foreign").server
        self.server.extensions[ID] = {"availableVariants": [{"id": "a"}, {"id": "b"}]}
        self.server.middleware.append(self.answer)

    async def answer(self, ctx, call_next):
        if ctx.method == "ping":
            await notify(ctx, "notifications/resources/list_changed", selecting((ctx.meta or {}).get("changed")))
        elif ctx.method.endswith("subscribe"):
            self.requests.append((ctx.method.removeprefix("resources/"), ctx.meta[META_KEY], ctx.params["uri"]))
            if ctx.method == "resources/subscribe":
                await self.may_subscribe.wait()
            return {}
        return await call_next(ctx)


async def test_it_subscribes_again_when_a_resource_comes_back():
    async with two_shops() as (client, heard, a, b):
        await client.call("resources/subscribe", {"uri": SHARED})
        client.extension(VariantsClient).select("a")
        for change in (b.uris.remove, b.uris.add):
            b.subscribed.clear()
            change(SHARED)
            await b.sessions[0].send_resource_list_changed()
            await client.call("ping")
        await until(lambda: b.subscribed)
        await b.touch(SHARED)
        await until(lambda: heard.of("updated"))
        assert (heard.of("updated", "uri"), a.subscribed) == ([("b", SHARED)], set())


@pytest.mark.parametrize(("changed", "renewed"), [("b", "b"), (None, "ab")])
async def test_a_list_change_renews_its_variants_subscriptions_or_all_if_it_names_none(changed, renewed):
    async with hearing((foreign := Foreign()).server, "legacy", VariantsClient()) as (client, _):
        for name in "ab":
            await client.call("resources/subscribe", selecting(name, uri=f"x:{name}"))
        foreign.requests.clear()
        await client.call("ping", {"_meta": {"changed": changed}})
        await until(lambda: len(foreign.requests) == len(renewed))
        await anyio.wait_all_tasks_blocked()
        assert sorted(foreign.requests) == [("subscribe", name, f"x:{name}") for name in renewed]


async def test_it_ends_a_subscription_before_making_it_in_another_variant():
    async with hearing((foreign := Foreign()).server, "legacy", VariantsClient()) as (client, _):
        for name in (None, "b"):
            await client.call("resources/subscribe", selecting(name, uri="x:"))
    assert foreign.requests == [("subscribe", "a", "x:"), ("unsubscribe", "a", "x:"), ("subscribe", "b", "x:")]


async def test_a_subscription_that_another_variant_refuses_stays_where_it_was():
    async with two_shops() as (client, _, a, b):
        await client.call("resources/subscribe", {"uri": "shop://b"})
        assert (await error_of(client.call("resources/subscribe", selecting("a", uri="shop://b")))).code == -32602
        await until(lambda: b.subscribed)
        assert (a.subscribed, b.subscribed) == (set(), {"shop://b"})


async def test_it_unsubscribes_where_it_subscribed_whatever_is_selected_by_then():
    async with two_shops() as (client, _, _, b):
        await client.call("resources/subscribe", {"uri": SHARED})
        client.extension(VariantsClient).select("a")
        await client.call("resources/unsubscribe", {"uri": SHARED})
        assert b.subscribed == set()


async def test_a_renewal_neither_overtakes_the_end_of_its_subscription_nor_follows_it():
    async with hearing((foreign := Foreign()).server, "legacy", VariantsClient()) as (client, _):
        await client.call("resources/subscribe", {"uri": "x:"})
        foreign.may_subscribe = anyio.Event()
        await client.call("ping")
        await until(lambda: len(foreign.requests) == 2)
        async with anyio.create_task_group() as group:
            group.start_soon(client.call, "resources/unsubscribe", {"uri": "x:"})
            await client.call("ping")
            await anyio.wait_all_tasks_blocked()
            assert len(foreign.requests) == 2
            foreign.may_subscribe.set()
        await anyio.wait_all_tasks_blocked()
    assert [method for method, *_ in foreign.requests] == ["subscribe", "subscribe", "unsubscribe"]


async def test_a_renewal_ends_with_its_connection():
    before = len(anyio.get_running_tasks())
    async with hearing((foreign := Foreign()).server, "legacy", VariantsClient()) as (client, _):
        await client.call("resources/subscribe", {"uri": "x:"})
        foreign.may_subscribe = anyio.Event()
        await client.call("ping")
        await until(lambda: len(foreign.requests) == 2)
    await until(lambda: len(anyio.get_running_tasks()) <= before)
