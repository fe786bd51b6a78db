import pytest
from mcp.client.extension import advertise
from mcp.server import CacheHint

from mcp_ext_core import Extension, Host, HostError, client_descriptor, connect
from tests.support.hosts import calculator, hosting


class Ours(Extension):
    identifier = "com.example/ours"

    def settings(self):
        return {"ours": True, "both": "ours"}


class Theirs(Extension):
    identifier = "com.example/theirs"

    def settings(self):
        return {"both": "theirs"}


class Varying(Extension):
    identifier = "com.example/varying"

    def settings(self, ctx):
        return {"level": (client_descriptor(ctx, self.identifier) or {"level": 0})["level"]}


async def test_extensions_are_merged_with_all_that_the_target_advertises(mode):
    target = calculator(extensions=[Theirs()])
    async with connect(hosting(Ours(), target=target), mode=mode) as hosted, connect(target, mode=mode) as bare:
        expected = bare.server_capabilities.model_dump()
        assert expected["extensions"] == {Theirs.identifier: {"both": "theirs"}}
        expected["extensions"][Ours.identifier] = {"ours": True, "both": "ours"}
        assert hosted.server_capabilities.model_dump() == expected


@pytest.mark.parametrize("halves", [[], [advertise("org.unknown/thing", {"x": 1})]], ids=["none", "unknown"])
@pytest.mark.parametrize("extensions", [[], [Ours()]], ids=["empty", "extended"])
async def test_core_features_work_as_without_us(mode, halves, extensions):
    async def visit(target):
        async with connect(target, *halves, mode=mode) as client:
            call = await client.call("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}})
            return call, await client.call("tools/list"), client.server_info

    assert await visit(hosting(*extensions, target=calculator())) == await visit(calculator())


async def test_a_host_with_nothing_on_has_no_extensions_field(mode):
    async with connect(Host(calculator()), mode=mode) as client:
        assert client.server_capabilities.extensions is None


async def test_a_descriptor_varies_by_client(mode):
    host = hosting(Varying())
    async with (
        connect(host, advertise(Varying.identifier, {"level": 3}), mode=mode) as first,
        connect(host, mode=mode) as second,
    ):
        assert [client.descriptor(Varying.identifier) for client in (first, second)] == [{"level": 3}, {"level": 0}]


async def test_a_varying_descriptor_is_never_cached_for_others():
    target = calculator(cache_hints={"server/discover": CacheHint(ttl_ms=60_000, scope="public")})
    async with connect(hosting(Varying(), target=target)) as client:
        result = await client.call("server/discover")
    assert (result["cacheScope"], result["ttlMs"]) == ("private", 0)


async def test_a_descriptor_that_fails_for_one_client_hides_that_extension_alone(mode):
    async with connect(hosting(Varying(), Ours()), advertise(Varying.identifier, {"x": 1}), mode=mode) as client:
        assert list(client.server_capabilities.extensions) == [Ours.identifier]


@pytest.mark.parametrize("descriptor", [None, {"handle": object()}])
async def test_an_installed_extension_with_no_valid_descriptor_stops_the_start(descriptor):
    class Broken(Ours):
        def settings(self):
            return descriptor

    with pytest.raises(HostError, match="has no valid descriptor"):
        async with connect(hosting(Broken())):
            pass


async def test_ours_does_not_replace_the_targets_own_but_may_add_to_it(mode):
    class Rival(Ours):
        identifier = Theirs.identifier

    class Adding(Rival):
        adds_to_target = True

    with pytest.raises(HostError, match="implemented by the target itself"):
        async with connect(hosting(Rival(), target=calculator(extensions=[Theirs()]))):
            pass
    async with connect(hosting(Adding(), target=calculator(extensions=[Theirs()])), mode=mode) as client:
        assert client.descriptor(Theirs.identifier) == {"ours": True, "both": "theirs"}
