"""What stops the start, and how variants are written in a config file."""

import re

import pytest
from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp.server.extensions import ServerExtension

from mcp_ext_core import Host, HostError, connect
from mcp_ext_plugins.variants import Variant
from tests.backends.servers import fastmcp, low_level, mcpserver
from tests.backends.test_guards import GUARDS, Policy
from tests.support.hosts import config_file, error_of, listening
from tests.variants.servers import Shop
from tests.variants.support import ID, call, host_of, offered, shop_command, variant, with_auth


async def refusal(host):
    with pytest.raises(HostError) as caught:
        async with connect(host):
            pass
    return str(caught.value)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (['id = "a"', 'id = "a"'], "two variants have the ID 'a'"),
        (['id = "a", status = "experimental"'], "no variant is stable"),
        (['id = "a"', 'id = "b", deprecation = {message = "", replacement = "c"}'], "is 'c', but the others are: a"),
        (['id = "a"', 'id = "b", deprecation = {message = "", replacement = "b"}'], "is 'b', but the others are: a"),
        (['id = "a", status = "stable", deprecation = {message = ""}'], "has a deprecation, but its status"),
        (['id = "a"', 'id = "b", deprecation = {message = "", removal_date = "soon"}'], "as YYYY-MM-DD"),
        (['id = "a", hide_tool = ["x"]'], "Did you mean 'hide_tools'"),
        (['id = "a", target = "missing.py"'], "in the variant 'a', There is no file"),
        (['id = "a", target = 5'], "cannot be served"),
        (['id = "a", target = {url = "nowhere"}'], "the URL must look like"),
    ],
)
async def test_wrong_variants_stop_the_start(entries, message, tmp_path):
    listed = ", ".join(f'{{description = "", {entry}}}' for entry in entries)
    assert message in await refusal(Host(config=config_file(tmp_path, f'[extensions."{ID}"]\nvariants = [{listed}]')))


def test_a_variant_must_be_described():
    with pytest.raises(ValueError, match="description"):
        Variant(id="a")


def test_a_cap_must_leave_room_for_a_fallback():
    with pytest.raises(ValueError, match="greater than or equal to 2"):
        host_of("a", max_variants=1)


def test_an_async_visibility_function_is_refused_as_it_would_always_be_true():
    async def nobody(principal):
        return False

    with pytest.raises(ValueError, match="must be a plain function"):
        variant("a", visible=nobody)


def with_own_app(server):
    server.app = server.http_app() if isinstance(server, FastMCP) else server.streamable_http_app()
    return server


@pytest.mark.parametrize(
    "make",
    [
        with_auth,
        lambda: FastMCP("guarded", auth=StaticTokenVerifier({})),
        lambda: with_own_app(low_level()),
        lambda: with_own_app(mcpserver()),
        lambda: with_own_app(fastmcp()),
    ],
    ids=["MCPServer", "FastMCP", "Server with an app", "MCPServer with an app", "FastMCP with an app"],
)
async def test_an_inner_server_whose_auth_would_be_bypassed_stops_the_start(make):
    assert re.search("in the variant 'b'.* would be bypassed", await refusal(host_of("a", variant("b", target=make()))))


@pytest.mark.parametrize("make", [mcpserver, fastmcp])
def test_a_main_target_whose_own_app_may_hold_its_auth_is_not_served_over_http(make):
    server = make()
    for _ in range(2):  # The apps that we build do not count.
        Host(server).asgi()
    with pytest.raises(HostError, match="HTTP app of its own"):
        Host(with_own_app(make())).asgi()


@pytest.mark.parametrize("kind", GUARDS)
async def test_a_guard_sees_a_variants_call_once_or_the_host_does_not_start(kind, mode):
    target, guards = GUARDS[kind](policy := Policy())
    host = host_of("a", main=target, beside=guards)
    if kind == "FastMCP middleware" or (kind.endswith(("layer", "tool_guard")) and not guards):
        assert "would not see the calls" in await refusal(host)
        return
    async with connect(host, mode=mode) as client:
        assert await call(client, "a") == "a"
        policy.denies = True
        assert (await error_of(call(client, "a"))).code == 4003
    assert policy.seen == ["who", "who"]


@pytest.mark.parametrize("kind", [kind for kind in GUARDS if "installed" not in kind])
@pytest.mark.parametrize("is_view", [True, False], ids=["view", "inner"])
async def test_the_guards_of_a_variants_own_server_see_its_call_once(kind, is_view):
    target, _ = GUARDS[kind](policy := Policy())
    host = host_of(variant("a", target=None), main=target) if is_view else host_of(variant("a", target=target))
    async with connect(host) as client:
        assert (await client.call("tools/call", {"name": "own"}))["content"][0]["text"] == "own"
    assert policy.seen == ["own"]


async def test_a_fastmcp_extension_of_the_main_target_counts_as_a_guard():
    class Audit(ServerExtension):
        identifier = "com.example/audit"

    (main := fastmcp()).add_extension(Audit())
    assert "com.example/audit" in await refusal(host_of("a", main=main))


async def test_a_config_file_names_a_file_a_command_a_url_and_a_view(tmp_path):
    (tmp_path / "beside.py").write_text("from tests.variants.servers import Shop\nserver = Shop('file').server")
    with listening(Host(Shop("url").server).asgi()) as url:
        targets = {"file": '"beside.py"', "command": repr(shop_command("command")), "url": f'{{url = "{url}"}}'}
        tables = [f'id = "{name}"\ntarget = {target}' for name, target in targets.items()]
        tables += ['id = "view"\ndeprecation = {message = "Old", replacement = "file", removal_date = 2030-01-31}']
        text = "".join(f'[[extensions."{ID}".variants]]\ndescription = "d"\n{table}\n' for table in tables)
        async with connect(Host(Shop("view").server, config=config_file(tmp_path, text))) as client:
            assert [await call(client, name) for name in offered(client)] == ["file", "command", "url", "view"]
            assert client.descriptor(ID)["availableVariants"][-1] == {
                "id": "view",
                "description": "d",
                "hints": {},
                "status": "deprecated",
                "deprecationInfo": {"message": "Old", "replacement": "file", "removalDate": "2030-01-31"},
            }
