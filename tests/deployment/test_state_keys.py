"""`http.state_keys`: a round of input that one process began can be finished by another."""

import json

import pytest
from mcp.server import MCPServer
from mcp.server.extension import ToolBinding
from mcp.server.mcpserver import Context
from mcp.server.request_state import AESGCMRequestStateCodec, RequestStateSecurity
from mcp_types import InputRequiredResult

from mcp_ext_core import Extension, HostError, connect
from mcp_ext_plugins.variants import META_KEY, Variants
from tests.support.hosts import config_file, error_of, hosting

OLD, NEW = "o" * 32, "n" * 32


async def resume(ctx: Context) -> str | InputRequiredResult:
    return ctx.request_state or InputRequiredResult(request_state="where we were")


def server(**options):
    (made := MCPServer("rounds", log_level=None, **options)).add_tool(resume)
    return made


def fastmcp_server():
    from fastmcp import Context, FastMCP

    @(made := FastMCP("rounds")).tool
    async def resume(ctx: Context) -> str | InputRequiredResult:
        return ctx.request_state or InputRequiredResult(request_state="where we were")

    return made


class Adding(Extension):
    identifier = "com.example/adding"

    def tools(self):
        return [ToolBinding(resume)]


def two_variants():
    return Variants(variants=[{"id": name, "description": "", "target": server()} for name in "ab"])


PLACES = {
    "target": lambda: {"target": server()},
    "fastmcp": lambda: {"target": fastmcp_server()},
    "variant": lambda: {"extensions": [two_variants()]},
    "added": lambda: {"extensions": [Adding()]},
}


@pytest.fixture
def call(tmp_path):
    async def on_a_new_host(keys, params=None, *, target=None, extensions=()):
        config = config_file(tmp_path, f"[http]\nstate_keys = {json.dumps(keys)}")
        async with connect(hosting(*extensions, target=target, config=config)) as client:
            return await client.call("tools/call", {"name": "resume", **(params or {})})

    return on_a_new_host


def echoing(asked):
    return {"requestState": asked["requestState"]}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
async def test_the_first_key_seals_and_any_opens(call, place):
    state = echoing(await call([OLD, NEW], **place()))
    assert (await call([NEW, OLD], state, **place()))["content"][0]["text"] == "where we were"
    for keys in ([NEW], []):
        assert (await error_of(call(keys, state, **place()))).message == "Invalid or expired requestState"


async def test_one_variants_state_is_no_good_in_another(call):
    state = (await call([OLD], extensions=[two_variants()]))["requestState"]
    other = (await call([OLD], {"_meta": {META_KEY: "b"}}, extensions=[two_variants()]))["requestState"]
    mixed = {"requestState": f"{other.partition('.')[0]}.{state.partition('.')[2]}", "_meta": {META_KEY: "b"}}
    assert (
        await error_of(call([OLD], mixed, extensions=[two_variants()]))
    ).message == "Invalid or expired requestState"


async def test_a_codec_that_the_author_wrote_stays(call):
    class Own(AESGCMRequestStateCodec):
        pass

    def target():
        return server(request_state_security=RequestStateSecurity(codec=Own([OLD])))

    state = echoing(await call([NEW], target=target()))
    assert (await call([], state, target=target()))["content"][0]["text"] == "where we were"


async def test_a_short_key_is_refused_and_not_repeated(call):
    with pytest.raises(HostError, match=r"http\.state_keys\.0: it needs 32 characters") as raised:
        await call(["hunter2"])
    assert "hunter2" not in str(raised.value)
