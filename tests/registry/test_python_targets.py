import sys

import pytest

from mcp_ext_core import Host, HostError, connect

IMPORT = "from mcp.server import MCPServer\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    yield folder
    for module in folder.glob("*.py"):
        sys.modules.pop(module.stem, None)


async def name_of(target):
    async with connect(Host(target)) as client:
        return client.server_info.name


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("anything = MCPServer('found')", "my_server.py"),
        ("helper = MCPServer('other')\nmcp = app = MCPServer('found')", "my_server.py"),
        ("mcp = MCPServer('other')\nsecond = MCPServer('found')", "my_server.py:second"),
        ("def make(): return MCPServer('found')", "my_server.py:make"),
        ("server = MCPServer('found')", "my_server:server"),
        ("server = MCPServer('found')\nif __name__ == '__main__': raise SystemExit", "my_server.py"),
        ("import argparse\nargparse.ArgumentParser().parse_args()\nserver = MCPServer('found')", "my_server.py"),
    ],
)
async def test_the_server_is_found(folder, source, target):
    (folder / "my_server.py").write_text(IMPORT + source)
    assert await name_of(target) == "found"


async def test_a_file_finds_its_neighbours_and_may_be_named_like_a_module(folder):
    (folder / "neighbour.py").write_text("NAME = 'found'")
    (folder / "json.py").write_text(IMPORT + "import neighbour\nserver = MCPServer(neighbour.NAME)")
    real = sys.modules["json"]
    try:
        assert await name_of(folder / "json.py") == "found"
    finally:
        (folder / "json.py").unlink()
    assert sys.modules["json"] is real


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("", "absent.py", "There is no file"),
        ("", "my_server", "is not a target"),
        ("", "my_server.py", "no MCP server at its top level"),
        ("a, b = MCPServer('a'), MCPServer('b')", "my_server.py", r"several servers \(a, b\)"),
        ("a = MCPServer('a')", "my_server.py:b", "The servers in it: a"),
        ("a = 1", "my_server.py:a", "Name an MCP server"),
        ("", "absent:server", "No module named 'absent'\n"),
        ("def broken(:", "my_server.py", r"SyntaxError.*my_server\.py, line 2\)\n"),
    ],
)
async def test_a_wrong_target_is_refused_with_the_cause(folder, source, target, message):
    (folder / "my_server.py").write_text(IMPORT + source)
    with pytest.raises(HostError, match=message):
        await name_of(target)


@pytest.mark.parametrize("line", ["import not_installed", "from mcp.server.fastmcp import FastMCP"])
async def test_a_target_for_another_environment_gets_the_command_that_serves_it_from_there(folder, line):
    (file := folder / "my_server.py").write_text(line)
    with pytest.raises(HostError, match=r"Cannot import my_server\.py: (ModuleNotFound|Import)Error") as raised:
        await name_of("my_server.py")
    assert f"{file}, line 1" in str(raised.value)
    assert str(raised.value).endswith(f"mcp-ext serve -- /path/to/its/python {file}")


HOST = "from mcp_ext_core import Host\n"
MAIN = "if __name__ == '__main__':\n    "


@pytest.mark.parametrize("target", ["my_server.py", "my_server.py:server", "my_server:server"])
@pytest.mark.parametrize(
    "source",
    [
        HOST + "Host(server).run()",
        HOST + "host = Host(server)\nhost.add_method('com.example/ping', dict)",
        HOST + "app = Host(server, disable=['tasks']).asgi()",
        HOST + MAIN + "host = Host(server); host.install(Guard()); host.run()",
        HOST + MAIN + "Host(server, config='guards.toml').run()",
        HOST + "def main(): guarded(Host(server)).run()",
        MAIN + "from mcp_ext_core import Host as Own; Own(server, hooks=[Policy()]).run()",
        MAIN + "import mcp_ext_core as ext; ext.Host(server, enable=['auth']).run()",
        MAIN + "from mcp_ext_core.host import Host; Host(server, config='guards.toml').run()",
        HOST + MAIN + "host = Host(server); guard(host); host.run()",
        HOST + "class Guarded(Host): ...\n" + MAIN + "Guarded(server).run()",
    ],
)
async def test_a_target_whose_own_host_would_be_bypassed_is_refused(folder, source, target):
    (folder / "my_server.py").write_text(f"{IMPORT}server = MCPServer('found')\n{source}")
    with pytest.raises(HostError, match=r"sets up a Host of its own.*: -- python .*my_server"):
        await name_of(target)


@pytest.mark.parametrize(
    "source",
    [
        HOST + MAIN + "Host(server).run(http=8000)",
        HOST + "host = Host(server)\n" + MAIN + "host.run()",
        HOST + "app = Host(server).asgi()",
        "from mcp_ext_core import principal\nfrom starlette.routing import Host\nroute = Host('example.com', app=None)",
    ],
)
async def test_a_target_is_served_if_its_own_host_adds_nothing(folder, source):
    (folder / "my_server.py").write_text(f"{IMPORT}server = MCPServer('found')\n{source}")
    assert await name_of("my_server.py") == "found"
