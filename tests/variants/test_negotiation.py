"""What each client is offered, and in which order."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server import MCPServer

from mcp_ext_core import Extension, connect, method, principal
from mcp_ext_plugins.variants import Variant, VariantHints, VariantsClient, rank_by_hints
from tests.support.hosts import config_file, error_of, listening
from tests.support.wire import HttpClient
from tests.variants.support import ID, call, hinting, host_of, offered, selecting, tool_call, variant, with_auth


async def order_for(host, mode="auto", **hints):
    """Also checks that the first variant is the one that answers by default."""
    async with connect(host, VariantsClient(hints=hints), mode=mode) as client:
        assert await call(client, None) == offered(client)[0]
        return offered(client)


def ids(opening, section="extensions"):
    return [each["id"] for each in opening["capabilities"][section][ID]["availableVariants"]]


async def test_the_proposals_ranking_example_gives_its_order(mode):
    host = host_of(
        variant("compact", hints={"contextSize": "compact"}),
        variant("generic-plan", hints={"modelFamily": "any", "useCase": "planning"}),
        variant("claude-execute", hints={"modelFamily": "anthropic", "useCase": "execution"}),
        variant("claude-plan", hints={"modelFamily": "anthropic", "useCase": "planning"}),
    )
    order = await order_for(host, mode, modelFamily="anthropic", useCase=["planning", "execution"])
    assert order == ["claude-plan", "claude-execute", "generic-plan", "compact"]


async def test_hints_come_before_priority_and_unknown_ones_are_ignored(mode):
    host = host_of(variant("c", priority=2, hints={"com.example/risk": "low"}), variant("b", priority=1), "a")
    assert await order_for(host, mode) == await order_for(host, mode, unknown="x") == ["a", "b", "c"]
    assert await order_for(host, mode, **{"com.example/risk": "low"}) == ["c", "a", "b"]


async def test_the_first_is_stable_unless_the_client_asks_for_experimental(mode):
    new = variant("new", status="experimental", hints={"useCase": "ide"})
    host = host_of(new, variant("old", status="deprecated", hints={"useCase": "api"}), variant("now", priority=9))
    assert await order_for(host, mode, useCase="ide") == ["now", "new", "old"]
    assert await order_for(host, mode, useCase="api", status="deprecated") == ["now", "old", "new"]
    assert await order_for(host, mode, status="experimental") == ["new", "now", "old"]


async def test_a_capped_list_says_so_and_only_what_it_holds_can_be_selected(mode):
    async with connect(host_of("a", "b", "c", max_variants=2), mode=mode) as client:
        assert (offered(client), client.descriptor(ID)["moreVariantsAvailable"]) == (["a", "b"], True)
        assert (await error_of(call(client, "c"))).data["availableVariants"] == ["a", "b"]
    async with connect(host_of("a", "b", max_variants=2), mode=mode) as client:
        assert client.descriptor(ID)["moreVariantsAvailable"] is False


async def test_the_authors_ranking_is_used_and_stays_the_same_for_a_client(mode):
    turns, seen = itertools.count(1), []

    async def rotate(hints, variants):
        seen.append(hints.preferences("area"))
        return variants[(turn := next(turns)) :] + variants[:turn]

    async with connect(host_of("a", "b", "c", rank=rotate), VariantsClient(hints={"area": "x"}), mode=mode) as client:
        assert offered(client) == ["b", "c", "a"]
        assert [await call(client, None) for _ in range(3)] == ["b"] * 3
    assert seen == [["x"]]


NAMES = st.sampled_from("abcde")


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["stable", "experimental", "deprecated"]), min_size=4, max_size=4), st.lists(NAMES))
@pytest.mark.anyio
async def test_any_ranking_gives_a_stable_default_a_fallback_and_nothing_hidden_or_twice(statuses, ranking):
    fields = zip("abcd", statuses, strict=True)
    known = {
        name: variant(name, status=status, visible=lambda _, shown=name != "a": shown) for name, status in fields
    } | {"e": variant("e")}
    order = await order_for(host_of(*known.values(), rank=lambda *_: [known[name] for name in ranking], max_variants=3))
    assert known[order[0]].status == "stable"
    assert 2 <= len(set(order)) == len(order) <= 3
    assert "a" not in order


JSON = st.recursive(
    st.none() | st.integers() | NAMES, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=8
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(JSON, JSON)
def test_malformed_hints_never_lose_a_variant(description, hints):
    variants = [Variant(id=name, description="", hints={name: name}) for name in "abc"]
    ranked = rank_by_hints(VariantHints.read({"description": description, "hints": hints}), variants)
    assert sorted(each.id for each in ranked) == ["a", "b", "c"]


def test_a_client_that_asks_under_experimental_is_answered_there_too(mode):
    with listening(host_of("a", variant("b", hints={"useCase": "ide"})).asgi()) as url:
        with HttpClient(url, mode, capabilities=hinting("experimental", useCase="ide")) as client:
            assert ids(opening := client.open()) == ids(opening, "experimental") == ["b", "a"]
            assert client.result("tools/call", tool_call(None))["content"][0]["text"] == "b"
        with HttpClient(url, mode, capabilities=hinting(useCase="ide")) as client:
            assert "experimental" not in client.open()["capabilities"]


def test_older_stateless_http_is_ranked_without_hints(tmp_path):
    host = host_of("a", variant("b", hints={"useCase": "ide"}), config=config_file(tmp_path, "http.stateless = true"))
    with listening(host.asgi()) as url, HttpClient(url, "legacy", capabilities=hinting(useCase="ide")) as client:
        assert ids(client.open()) == ["a", "b"]
        answers = [client.result("tools/call", tool_call(name))["content"][0]["text"] for name in (None, "b")]
        assert (answers, client.session_id) == (["a", "b"], None)


def test_a_principal_never_learns_of_a_hidden_variant(mode):
    host = host_of(
        variant("secret", scopes=["admin"]),
        variant("personal", visible=lambda who: who.subject == "ada"),
        variant("old", deprecation={"message": "Old", "replacement": "secret"}),
        "open",
        main=with_auth(),
    )
    with listening(host.asgi()) as url:
        with HttpClient(url, mode, headers={"Authorization": "Bearer ada:admin"}) as ada:
            assert ids(ada.open()) == ["secret", "personal", "open", "old"]
            cursor = ada.result("tools/list")["nextCursor"]
        with HttpClient(url, mode, headers={"Authorization": "Bearer bob:read"}) as bob:
            assert ids(opening := bob.open()) == ["open", "old"]
            assert opening["capabilities"]["extensions"][ID]["moreVariantsAvailable"] is False
            crossing = bob.request("tools/list", {"cursor": cursor})["error"]
            assert "secret" not in f"{opening} {crossing}"
            for name in ("secret", "personal", "missing"):
                error = bob.request("tools/list", selecting(name))["error"]
                assert error["data"] == {"requestedVariant": name, "availableVariants": ["open", "old"]}


def test_a_ranking_is_not_shared_between_principals():
    def own_first(hints, variants):
        return sorted(variants, key=lambda each: each.id != principal().subject)

    with listening(host_of("ada", "bob", rank=own_first, main=with_auth()).asgi()) as url:
        for name in ("ada", "bob"):
            with HttpClient(url, headers={"Authorization": f"Bearer {name}"}) as client:
                assert ids(client.open())[0] == name
                assert [client.result("tools/call", tool_call(None))["content"][0]["text"] for _ in range(2)] == [
                    name
                ] * 2


async def test_clients_with_and_without_hints_each_keep_their_own_default(mode):
    host = host_of("a", variant("b", hints={"useCase": "ide"}))
    async with (
        connect(host, VariantsClient(hints={"useCase": "ide"}), mode=mode) as ide,
        connect(host, mode=mode) as plain,
    ):
        assert [await call(client, None) for client in (ide, plain) * 2] == ["b", "a"] * 2


async def test_a_principal_who_sees_no_variant_gets_no_list_and_not_the_main_target(mode):
    host = host_of(variant("a", target=None, scopes=["admin"]), main=variant("main").target)
    async with connect(host, mode=mode) as client:
        assert client.descriptor(ID) == {}
        assert (await error_of(call(client, None))).data == {"requestedVariant": None}


async def test_a_sessions_variants_stay_as_they_were_offered():
    shown = [True]
    host = host_of("a", variant("b", visible=lambda _: bool(shown)))
    async with connect(host, mode="legacy") as client:
        shown.clear()
        assert await call(client, "b") == "b"
        async with connect(host, mode="legacy") as later:
            assert offered(later) == ["a"]


def greeter(greeting):
    class Greeter(Extension):
        identifier = "com.example/greeter"
        version = greeting

        @method("com.example/greet")
        async def greet(self, times: int = 1) -> dict[str, str]:
            return {"text": greeting * times}

    return MCPServer(greeting, extensions=[Greeter()], log_level=None)


async def test_capabilities_are_united_and_an_inner_extension_is_advertised_and_callable(mode):
    host = host_of("shop", variant("hi", target=greeter("hi")), variant("ho", target=greeter("ho")))
    async with connect(host, mode=mode) as client:
        capabilities = client.server_capabilities
        assert (capabilities.resources.subscribe, bool(capabilities.prompts)) == (True, True)
        assert client.descriptor("com.example/greeter") == {"version": "hi"}
        assert (await client.call("com.example/greet", selecting("ho")))["text"] == "ho"
        assert (await error_of(client.call("com.example/greet", selecting("ho", times="x")))).code == -32602
        error = await error_of(client.call("com.example/greet"))
        assert (error.code, error.data["activeVariant"]) == (-32601, "shop")


@pytest.mark.parametrize("name", ["prompts", "resourceTemplates"])
async def test_a_variant_that_lacks_an_advertised_capability_has_an_empty_list(name, mode):
    async with connect(host_of("shop", variant("hi", target=greeter("hi"))), mode=mode) as client:
        assert (await client.call("prompts/list" if name == "prompts" else "resources/templates/list"))[name] == []
        assert (await error_of(client.get_prompt("missing"))).message == "Unknown prompt: missing"
        completing = {"ref": {"type": "ref/prompt", "name": "x"}, "argument": {"name": "x", "value": ""}}
        assert (await error_of(client.call("completion/complete", completing))).code == -32601


async def test_capabilities_are_the_same_whichever_variant_comes_first(mode):
    host, seen = host_of("shop", variant("hi", target=greeter("hi"), hints={"useCase": "chat"})), {}
    for use in ("ide", "chat"):
        async with connect(host, VariantsClient(hints={"useCase": use}), mode=mode) as client:
            seen[offered(client)[0]] = client.server_capabilities.model_dump(
                exclude={"extensions": {ID}, "experimental": {ID}}
            )
    assert seen["shop"] == seen["hi"]


def test_a_session_loses_a_variant_with_the_scopes_that_it_needs():
    host = host_of(variant("secret", scopes=["admin"]), "open", main=with_auth())
    with listening(host.asgi()) as url, HttpClient(url, "legacy", headers={"Authorization": "Bearer ada:admin"}) as ada:
        assert ids(ada.open()) == ["secret", "open"]
        assert ada.result("tools/call", tool_call("secret"))["content"][0]["text"] == "secret"
        ada.headers = {"Authorization": "Bearer ada:read"}
        for name in ("secret", None):
            error = ada.request("tools/call", tool_call(name))["error"]
            assert error["data"] == {"requestedVariant": name, "availableVariants": ["open"]}
        assert ada.result("tools/call", tool_call("open"))["content"][0]["text"] == "open"


@pytest.mark.parametrize(("count", "cap", "is_reported"), [(5, None, False), (6, None, True), (6, 5, False)])
async def test_more_variants_than_the_proposal_suggests_are_reported(count, cap, is_reported, caplog):
    async with connect(host_of(*"abcdef"[:count], max_variants=cap)):
        assert ("Set max_variants" in caplog.text) is is_reported
