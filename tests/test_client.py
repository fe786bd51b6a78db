import sys
from pathlib import Path

import anyio
import pytest
from mcp.client.extension import advertise
from pydantic import BaseModel, Field

from mcp_ext_core import Extension, Host, HostError, client_descriptor, connect
from tests.support.hosts import calculator, config_file, error_of
from tests.support.sites import install

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "server.py"
HALVES = "com.example/halves"
SOURCE = """
    from mcp.client.extension import ClientExtension
    from mcp_ext_core import Extension

    class Half(ClientExtension):
        identifier = "com.example/halves"

        def __init__(self, level: int = 1):
            self.level = level

        def settings(self):
            return {"level": self.level}

    class Plugin(Extension):
        identifier = "com.example/halves"
        client = Half
        secret: str  # Required, so a client that constructed this half would fail.

    ready = Half(7)
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("halves_ext", None)


@pytest.fixture
def mirror():
    """A host with no extensions, which tells a client what it declared."""
    host = Host(calculator())
    host.add_method("declared", lambda ctx: {"declared": client_descriptor(ctx, HALVES)})
    host.entries()  # Loaded before a test installs anything.
    return host


async def declared(target, *halves, **options):
    async with connect(target, *halves, **options) as client:
        return (await client.call("declared"))["declared"]


@pytest.mark.parametrize(("attribute", "level"), [("Plugin", 1), ("Half", 1), ("ready", 7)])
async def test_an_installed_client_half_is_declared(mirror, site, mode, attribute, level):
    install(site, HALVES, SOURCE, attribute=attribute)
    assert await declared(mirror, mode=mode) == {"level": level}


async def test_a_client_half_can_be_configured_replaced_and_turned_off(mirror, site):
    install(site, HALVES, SOURCE)
    config = config_file(site, f'[extensions."{HALVES}".client]\nlevel = 2')
    assert await declared(mirror, config=config) == {"level": 2}
    assert await declared(mirror, advertise(HALVES, {"level": 3})) == {"level": 3}
    assert await declared(mirror, disable=["halves"]) is None


async def test_a_broken_half_is_left_out_unless_it_was_named(mirror, site):
    install(site, HALVES, "raise SystemExit('broken')")
    assert await declared(mirror) is None
    with pytest.raises(HostError, match="broken"):
        await declared(mirror, enable=[HALVES])


@pytest.mark.parametrize("requirement", ["requires_capabilities = ['sampling']", "requires_extensions = ['a.b/c']"])
async def test_a_discovered_half_that_this_client_cannot_satisfy_is_left_out(mirror, site, requirement):
    install(site, HALVES, SOURCE.replace("def __init__", f"{requirement}\n\n        def __init__"))
    assert await declared(mirror) is None


async def test_a_discovered_half_with_a_faulty_descriptor_is_left_out(mirror, site):
    install(site, HALVES, SOURCE.replace("self.level}", "1 / 0}"))
    assert await declared(mirror) is None


async def test_a_server_with_no_extensions_is_no_error(mode):
    async with connect(calculator(), mode=mode) as client:
        assert (client.supports(HALVES), client.descriptor(HALVES)) == (False, None)
        assert (await error_of(client.call("com.example/halves/greet"))).code == -32601


async def test_an_empty_descriptor_still_means_supported(mode):
    class Quiet(Extension):
        identifier = "com.example/quiet"

    async with connect(calculator(extensions=[Quiet()]), mode=mode) as client:
        assert (client.supports(Quiet.identifier), client.descriptor(Quiet.identifier)) == (True, {})


async def test_call_takes_a_model_or_a_mapping_and_keeps_nulls(mode):
    class Params(BaseModel):
        value: int = Field(alias="theValue")

    host = Host()
    host.add_method("echo", lambda theValue: {"value": theValue})  # noqa: N803
    async with connect(host, mode=mode) as client:
        assert (await client.call("echo", Params(theValue=1)))["value"] == 1
        assert (await client.call("echo", {"theValue": None}))["value"] is None


async def test_call_gives_up_after_its_timeout(mode):
    host = Host()
    host.add_method("never", anyio.sleep_forever)
    async with connect(host, mode=mode) as client:
        assert (await error_of(client.call("never", timeout=0.01))).code == -32001


@pytest.mark.parametrize(
    "target", [EXAMPLE, f"{EXAMPLE}:server", [sys.executable, EXAMPLE]], ids=["path", "name", "argv"]
)
async def test_a_file_or_a_command_can_be_the_target(target):
    async with connect(target) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}


async def test_the_callers_own_exception_is_not_wrapped(mode):
    with pytest.raises(KeyError):
        async with connect(Host(), mode=mode):
            raise KeyError


async def test_a_class_in_place_of_an_instance_is_refused():
    with pytest.raises(TypeError, match="instances of client halves"):
        async with connect(Host(), type(advertise(HALVES))):
            pass


async def test_an_answer_over_the_limit_fails_its_call_and_the_next_one_works(mode, tmp_path):
    (server := tmp_path / "server.py").write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('repeating')\n"
        "server.add_tool(lambda times: 'x' * int(times), name='repeat')\n"
        "server.run()\n"
    )
    config = config_file(tmp_path, "[limits]\nmessage_size = 10000")
    async with connect([sys.executable, server], config=config, mode=mode) as client:
        assert "limits.message_size" in (await error_of(client.call_tool("repeat", {"times": "20000"}))).message
        assert (await client.call_tool("repeat", {"times": "2"})).content[0].text == "xx"
