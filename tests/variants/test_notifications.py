"""What goes back to the client, during a request and after it."""

import anyio
import pytest
from mcp_types import CreateMessageResult, ElicitResult, NotificationParams, RootsListChangedNotification, TextContent

from mcp_ext_core import Host, connect
from mcp_ext_plugins.variants import META_KEY, active_variant
from tests.backends.servers import low_level
from tests.support import node
from tests.support.hosts import error_of, listening
from tests.variants.servers import LEVELS, SHARED, Shop
from tests.variants.support import call, hearing, host_of, selecting, shop_command, subscribed, until, variant


def shops(kind):
    """The variants `a` and `b`, of which `b` is of that kind."""
    if kind == "view":
        return host_of("a", variant("b", target=None), main=Shop("b").server)
    return host_of("a", variant("b", target=shop_command("b")) if kind == "command" else "b")


async def test_progress_logs_and_questions_reach_their_own_client_under_load(mode):
    async def visit(url, number):
        async def answer(ctx, params):
            return ElicitResult(action="accept", content={"said": f"{params.message}={number}"})

        async def ignore(*progress):
            pass

        async def work(name):
            await call(client, name, "progress", number, progress_callback=ignore)
            await call(client, name, "log", number)
            asked = await client.call_tool("ask", {"with": str(number)}, meta={META_KEY: name})
            assert asked.content[0].text == f"{name} {number}={number}"

        async with hearing(url, mode, elicitation_callback=answer, log_level="debug") as (client, heard):
            async with anyio.create_task_group() as group:
                for name in "abab":
                    group.start_soon(work, name)
            assert sorted(heard.of("progress", "message")) == [(name, f"{name} {number}") for name in "aabb"]
            assert set(heard.of("message", "data")) == {("a", number), ("b", number)}

    with listening(shops("view").asgi()) as url:
        async with anyio.create_task_group() as clients:
            for number in range(6):
                clients.start_soon(visit, url, number)


async def test_an_upstreams_sampling_request_reaches_the_client(mode):
    async def sample(ctx, params):
        return CreateMessageResult(
            role="assistant", model="none", content=TextContent(type="text", text="Sampled here")
        )

    host = host_of("a", variant("everything", target=node.server_everything()))
    async with connect(host, mode=mode, sampling_callback=sample) as client:
        result = await client.call_tool("trigger-sampling-request", {"prompt": "Hi"}, meta={META_KEY: "everything"})
        assert "Sampled here" in result.content[0].text
        assert (await error_of(call(client, "everything", "missing"))).data["activeVariant"] == "everything"


@pytest.mark.parametrize("kind", ["inner", "view"])
async def test_one_clients_log_level_never_changes_anothers(kind):
    host = shops(kind)
    async with hearing(host, "legacy") as (quiet, quiet_heard), hearing(host, "legacy") as (loud, loud_heard):
        await loud.call("logging/setLevel", {"level": "info"})
        await quiet.call("logging/setLevel", {"level": "error"})
        for client in (loud, quiet, loud):
            await call(client, "b", "log", "text")
    assert quiet_heard.of("message", "level") == [("b", "error")]
    assert loud_heard.of("message", "level") == [("b", level) for level in LEVELS[1:]] * 2


async def test_changes_arrive_marked_when_no_request_is_running(mode):
    async with (
        hearing(host_of("a", variant("b", target=(shop := Shop("b")).server)), mode) as (client, heard),
        subscribed(client, heard, "b", SHARED),
    ):
        await shop.change()
        await shop.touch(SHARED)
        await until(lambda: heard.of("updated"))
        assert (heard.of("tools/list_changed"), heard.of("updated", "uri")) == ([("b",)], [("b", SHARED)])


async def test_an_upstreams_changes_arrive_marked_when_no_request_is_running(mode):
    with listening(Host((shop := Shop("b")).server).asgi()) as url:
        async with (
            hearing(host_of("a", variant("b", target=url)), mode) as (client, heard),
            subscribed(client, heard, "b", SHARED),
            connect(url) as other,
        ):
            await until(lambda: shop.sessions or mode != "legacy")
            await call(other, None, "change")
            await call(other, None, "touch", SHARED)
            await until(lambda: heard.of("updated") and heard.of("tools/list_changed"))
            assert (heard.of("tools/list_changed"), heard.of("updated", "uri")) == ([("b",)], [("b", SHARED)])


async def test_the_default_variant_can_notify_a_session_that_has_asked_nothing():
    async with hearing(host_of(variant("a", target=(shop := Shop("a")).server)), "legacy") as (_, heard):
        await until(lambda: shop.sessions)
        await shop.change()
        await until(lambda: heard.of("tools/list_changed") == [("a",)])


@pytest.mark.parametrize("kind", ["inner", "view", "command"])
async def test_a_subscription_hears_its_own_variant_while_the_resource_is_there(kind, mode):
    async with hearing(shops(kind), mode) as (client, heard), subscribed(client, heard, "b", SHARED, "shop://b"):
        await call(client, "a", "touch", SHARED)
        await call(client, "b", "touch", SHARED)
        await call(client, "b", "change")
        await until(lambda: heard.of("updated") and heard.of("tools/list_changed") == [("b",)])
        await call(client, "b", "remove", SHARED)
        await call(client, "b", "touch", SHARED)
        if mode == "legacy":
            await until(lambda: heard.of("resources/list_changed") == [("b",)])
            assert await client.call("resources/unsubscribe", {"uri": SHARED}) == {}
        await call(client, "b", "touch", "shop://b")
        await until(lambda: len(heard.of("updated")) > 1)
        assert heard.of("updated", "uri") == [("b", SHARED), ("b", "shop://b")]


async def test_subscribing_to_what_the_variant_lacks_is_refused(mode):
    listening_to = {"notifications": {"resourceSubscriptions": ["shop://unlisted", "shop://a"]}}
    method, params = (
        ("resources/subscribe", {"uri": "shop://a"}) if mode == "legacy" else ("subscriptions/listen", listening_to)
    )
    async with connect(host_of("a", "b"), mode=mode) as client:
        error = await error_of(client.call(method, selecting("b", **params)))
    assert (error.code, error.message, error.data["activeVariant"]) == (-32602, "Unknown resource: shop://a", "b")


async def test_views_of_one_server_keep_their_subscriptions_apart_and_all_hear_of_a_list_change():
    host = host_of(variant("a", target=None), variant("b", target=None), main=(shop := Shop("main")).server)
    async with hearing(host, "legacy") as (client, heard):
        for name in "ab":
            await client.call("resources/subscribe", selecting(name, uri=SHARED))
        await client.call("resources/unsubscribe", selecting("a", uri=SHARED))
        assert shop.subscribed == {SHARED}
        await shop.change()
        await shop.touch(f"{SHARED}-other")
        await shop.touch(f"{SHARED}/part")
        await until(lambda: heard.of("updated"))
        assert heard.of("updated", "uri") == [("b", f"{SHARED}/part")]
        assert heard.of("tools/list_changed") == [("a",), ("b",)]
        await client.call("resources/unsubscribe", {"uri": SHARED})
        assert shop.subscribed == set()


async def test_a_variant_that_never_changes_still_accepts_a_subscription(mode):
    async with (
        hearing(host_of("a", variant("still", target=low_level())), mode) as (client, heard),
        subscribed(client, heard, "still", "target://own"),
    ):
        assert heard.of("acknowledged", "notifications") == ([] if mode == "legacy" else [("still", {})])


async def test_a_change_of_roots_reaches_each_variant_that_the_session_has_used():
    told, inner = [], {name: Shop(name).server for name in "abc"}

    async def note(ctx, params):
        told.append(active_variant())

    for server in inner.values():
        server.add_notification_handler("notifications/roots/list_changed", NotificationParams, note)
    async with connect(host_of(*(variant(name, target=inner[name]) for name in inner)), mode="legacy") as client:
        await call(client, "b")
        await client.session.send_notification(RootsListChangedNotification())
        await until(lambda: sorted(told) == ["a", "b"])


@pytest.mark.parametrize("kind", ["tools", "prompts", "resources"])
async def test_each_kind_of_list_change_is_marked(kind):
    async with hearing(host_of("a", variant("b", target=(shop := Shop("b")).server)), "legacy") as (client, heard):
        await call(client, "b")
        await until(lambda: shop.sessions)
        await getattr(shop.sessions[0], f"send_{kind[:-1]}_list_changed")()
        await until(lambda: heard)
        assert heard.of(f"{kind}/list_changed") == [("b",)]


async def test_a_subscription_resumes_when_its_resource_comes_back(mode):
    host = host_of("a", variant("b", target=(shop := Shop("b")).server))
    async with hearing(host, mode) as (client, heard), subscribed(client, heard, "b", SHARED, "shop://b"):
        shop.uris.remove(SHARED)
        await shop.touch(SHARED)
        await shop.touch("shop://b")
        await until(lambda: heard.of("updated"))
        if mode == "legacy":
            assert (await error_of(client.call("resources/subscribe", selecting("b", uri=SHARED)))).code == -32602
        shop.uris.add(SHARED)
        await shop.touch(SHARED)
        await until(lambda: len(heard.of("updated")) > 1)
        assert heard.of("updated", "uri") == [("b", "shop://b"), ("b", SHARED)]


async def test_a_subscription_to_a_part_does_not_take_updates_from_another_variants_to_the_whole():
    first, second = Shop("a"), Shop("b")
    second.uris.add(part := f"{SHARED}/part")
    host = host_of(variant("a", target=first.server), variant("b", target=second.server))
    async with hearing(host, "legacy") as (client, heard):
        await client.call("resources/subscribe", selecting("a", uri=SHARED))
        await client.call("resources/subscribe", selecting("b", uri=part))
        await first.touch(part)
        await until(lambda: heard.of("updated"))
        assert heard.of("updated", "uri") == [("a", part)]
