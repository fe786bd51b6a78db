"""The pytest plugin, as its entry point brings it into this very run."""

import re
import subprocess
import sys

import pytest
from mcp.client.extension import ClientExtension

from mcp_ext_core import Extension, client_descriptor, method
from mcp_ext_core.registry.record import write_record
from tests.support.hosts import calculator, config_file
from tests.support.sites import importable, imported, install_hello, install_plugin

ID = "com.example/mirror"


class MirrorClient(ClientExtension):
    identifier = ID

    def __init__(self, size=1):
        self.size = size

    def settings(self):
        return {"size": self.size}


class Mirror(Extension):
    identifier = ID
    client = MirrorClient

    @method(f"{ID}/look")
    async def look(self, ctx) -> dict:
        return {"declared": client_descriptor(ctx, ID), "version": ctx.protocol_version}


@pytest.fixture
def site(tmp_path, monkeypatch):
    with importable(tmp_path / "site", monkeypatch) as folder:
        yield folder


@pytest.fixture
def mcp_extension():
    return Mirror()


def run_pytest(folder, source):
    (folder / "test_it.py").write_text(source)
    return subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True).stdout


async def test_the_client_speaks_the_era_and_has_the_client_half(mcp_client, mcp_era):
    seen = await mcp_client.call(f"{ID}/look")
    assert (seen["version"][:4], seen["declared"]) == (mcp_era, {"size": 1})


@pytest.mark.parametrize(
    ("halves", "declare", "declared"), [([MirrorClient(7)], True, {"size": 7}), ([MirrorClient(7)], False, None)]
)
async def test_the_test_chooses_what_the_client_declares(mcp_connect, halves, declare, declared):
    async with mcp_connect(Mirror(), *halves, declare=declare) as client:
        assert (await client.call(f"{ID}/look"))["declared"] == declared


async def test_the_users_choices_and_other_extensions_do_not_reach_it(mcp_connect, site, tmp_path, monkeypatch):
    install_hello(site)
    install_plugin(site, "com.example/critical", critical=True)
    install_plugin(site, "com.example/recorded")
    write_record("com.example/recorded", {"enabled": True})
    monkeypatch.setenv("MCP_EXT_CONFIG", str(config_file(tmp_path, '[extensions."com.example/hello"]\ngreeting = "X"')))
    async with mcp_connect("com.example/hello", target=calculator()) as client:
        assert list(client.server_capabilities.extensions) == ["com.example/hello"]
        assert (await client.call("com.example/hello/greet", {"name": "Ada"}))["text"] == "Hello, Ada!"
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}
    assert imported(site) == []


async def test_a_config_file_that_the_test_names_is_read(mcp_connect, site, tmp_path):
    install_hello(site)
    config = config_file(tmp_path, '[extensions."com.example/hello"]\ngreeting = "Hi"')
    async with mcp_connect(Mirror(), config=config) as client:
        assert (await client.call("com.example/hello/greet", {"name": "Ada"}))["text"] == "Hi, Ada!"


def test_an_unrelated_run_imports_no_sdk_and_slips_are_explained(tmp_path):
    source = """
import sys, pytest

def test_unrelated(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("mcp_ext")
    assert not {"mcp", "mcp_types", "pydantic"} & sys.modules.keys()

@pytest.mark.parametrize("mcp_era", ["2025"])
class TestSlips:
    async def test_without_an_extension(self, mcp_client): ...

    @pytest.mark.asyncio
    async def test_under_another_runner(self, mcp_client): ...

    @pytest.mark.parametrize("mcp_extension", ["io.modelcontextprotocol/ui"])
    async def test_without_the_mark(self, mcp_client): ...
"""
    said = run_pytest(tmp_path, source)
    assert re.search(r"2 passed, .*2 errors", said)
    assert "cannot run under pytest-asyncio" in said
    assert "Define a fixture called mcp_extension" in said
