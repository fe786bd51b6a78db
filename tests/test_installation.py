"""Installing as users do, in new environments outside the checkout. Dependencies come from the package index."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from mcp_ext_core import connect
from tests.support.environments import UV, Environment, build_wheel, copy_of_checkout, run
from tests.support.processes import require_program

HELLO = {
    "id": "com.example/hello",
    "status": "enabled",
    "distribution": "hello-ext",
    "version": "1.0.0",
    "reason": None,
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    return copy_of_checkout(tmp_path_factory.mktemp("copy") / "mcp-ext")


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    return build_wheel(checkout, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def hello_wheel(checkout, tmp_path_factory):
    return build_wheel(checkout / "docs" / "examples" / "hello", tmp_path_factory.mktemp("hello"))


def follow_hint(listing, package, settings):
    """Run the install command that a listing ends with."""
    command = listing.splitlines()[-1].partition(": ")[2].replace("PACKAGE", str(package))
    return run(require_program("bash"), "-c", command, env=settings)


@pytest.fixture(scope="module")
def uv_settings(tmp_path_factory):
    """Variables under which uv leaves no tool and no temporary environment behind."""
    folder = tmp_path_factory.mktemp("uv")
    # The cache starts empty, and `list` runs without these.
    (folder / "excludes.txt").write_text("mcp\npydantic\nuvloop\nuvicorn\nhttptools\nanyio\n")
    return {
        "PATH": f"{Path(UV).parent}{os.pathsep}{os.environ['PATH']}",
        "UV_PYTHON": sys.executable,
        "UV_TOOL_DIR": folder / "tools",
        "UV_TOOL_BIN_DIR": folder / "bin",
        "UV_CACHE_DIR": folder / "cache",
        "UV_EXCLUDE": folder / "excludes.txt",
    }


def installed(listing):
    return [entry for entry in json.loads(listing) if entry["distribution"] != "mcp-ext"]


def test_the_wheel_holds_the_two_packages_and_their_type_markers(wheel):
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert {name.partition("/")[0] for name in names} == {"mcp_ext_core", "mcp_ext_plugins"}
    assert {"mcp_ext_core/py.typed", "mcp_ext_plugins/py.typed"} <= set(names)


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_pip_installs_an_extension_and_an_unchanged_server_has_it(source, checkout, wheel, tmp_path):
    requirement = wheel if source == "wheel" else f"git+{checkout.as_uri()}"
    environment = Environment.create(tmp_path / "environment", requirement, "pip")
    examples = shutil.copytree(checkout / "docs" / "examples", tmp_path / "examples")
    assert installed(environment.run("mcp-ext", "list", "--json")) == []

    environment.run("pip", "install", examples / "hello")
    assert installed(environment.run("mcp-ext", "list", "--json")) == [HELLO]
    serve = [environment.program("mcp-ext"), "serve", examples / "server.py"]
    async with connect(serve) as client:
        assert client.descriptor("com.example/hello") == {"version": "1.0.0"}
        assert (await client.call("com.example/hello/greet", {"name": "Ada"}))["text"] == "Hello, Ada!"
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}

    environment.run("pip", "uninstall", "--yes", "hello-ext")
    assert installed(environment.run("mcp-ext", "list", "--json")) == []
    async with connect(serve) as client:
        assert not client.supports("com.example/hello")


def test_each_environment_has_its_own_record_and_a_hint_that_suits_it(wheel, hello_wheel, tmp_path, uv_settings):
    first = Environment.create(tmp_path / "no pip", wheel)
    listing = first.run("mcp-ext", "list", env=uv_settings)
    assert f"Environment: {first.folder}\n" in listing
    assert "-m ensurepip && " in first.run("mcp-ext", "list", env={"PATH": ""})
    follow_hint(listing, hello_wheel, uv_settings)

    second = Environment.create(tmp_path / "mcp-ext", wheel, hello_wheel)
    (second.folder / "pipx_metadata.json").write_text("{}")
    assert second.run("mcp-ext", "list").endswith(": pipx inject mcp-ext PACKAGE\n")

    second.run("mcp-ext", "disable", "hello")
    assert installed(first.run("mcp-ext", "list", "--json")) == [HELLO]


def test_under_uv_tool_the_hint_keeps_what_is_there_and_survives_an_upgrade(checkout, hello_wheel, uv_settings):
    run(UV, "tool", "install", f"git+{checkout.as_uri()}", "--with", "iniconfig<99", env=uv_settings)
    listing = run(program := uv_settings["UV_TOOL_BIN_DIR"] / "mcp-ext", "list")
    assert "Environment: uv tool" in listing
    assert "--with 'iniconfig<99'" in listing
    follow_hint(listing, hello_wheel, uv_settings)
    run(UV, "tool", "upgrade", "mcp-ext", env=uv_settings)
    assert installed(run(program, "list", "--json")) == [HELLO]


def test_under_uvx_the_hint_keeps_the_extensions_that_are_there(wheel, hello_wheel, uv_settings):
    listing = run(UV, "tool", "run", "--from", wheel, "--with", hello_wheel, "mcp-ext", "list", env=uv_settings)
    assert "Environment: uvx, temporary" in listing
    assert "com.example/hello" in follow_hint(listing, "iniconfig", uv_settings)
