import importlib
import json
import pkgutil
import shutil
import subprocess
import sys

import pytest

import mcp_ext_core
from mcp_ext_core import Host, HostError
from tests.registry.views import advertised, entries, statuses
from tests.support.processes import MCP_EXT
from tests.support.sites import imported, install, install_plugin

SERVER = "from mcp.server import MCPServer\nserver = MCPServer('target')\n"


def copy_as(info, name):
    copy = shutil.copytree(info, info.with_name(name))
    importlib.invalidate_caches()
    return copy


def test_entries_are_data_and_import_nothing(site):
    install_plugin(site, "com.example/b", version="2.1", critical=True)
    install_plugin(site, "com.example/a")
    found = [(entry.id, entry.distribution, entry.version, entry.critical) for entry in entries()]
    assert found == [("com.example/a", "a-ext", "1.0", False), ("com.example/b", "b-ext", "2.1", True)]
    assert imported(site) == []


def test_installing_upgrading_and_removing_show_at_once(site):
    info = install_plugin(site, "com.example/a")
    assert [entry.version for entry in entries()] == ["1.0"]
    shutil.rmtree(info)
    info = install_plugin(site, "com.example/a", version="2.0")
    assert [entry.version for entry in entries()] == ["2.0"]
    shutil.rmtree(info)
    assert entries() == []


def test_an_editable_install_that_is_visible_twice_is_one_entry(site):
    egg = copy_as(install_plugin(site, "com.example/a"), "a_ext.egg-info")
    (egg / "METADATA").rename(egg / "PKG-INFO")
    assert [entry.status for entry in entries()] == ["enabled"]


def test_a_stale_egg_info_does_not_bring_back_a_removed_entry_point(site):
    egg = copy_as(info := install_plugin(site, "com.example/a"), "a_ext.egg-info")
    (egg / "METADATA").rename(egg / "PKG-INFO")
    (info / "entry_points.txt").unlink()
    assert entries() == []


def test_what_an_upgrade_left_behind_does_not_hide_the_new_version(site):
    for version in ("1.9", "1.10", "1.2"):
        install_plugin(site, "com.example/a", version=version)
    (site / "a_ext-3.0.dist-info").mkdir()
    assert [(entry.version, entry.status) for entry in entries()] == [("1.10", "enabled")]


def test_of_two_copies_the_one_that_an_import_finds_counts(site, tmp_path, monkeypatch):
    install_plugin(site, "com.example/a", version="2.0")
    install_plugin(tmp_path / "front", "com.example/a", version="1.0")
    monkeypatch.syspath_prepend(tmp_path / "front")
    assert [(entry.version, entry.status) for entry in entries()] == [("1.0", "enabled")]


def test_damaged_metadata_of_other_distributions_stops_nothing(site, tmp_path):
    install_plugin(site, "com.example/a")
    for name, text in {"malformed": b"[console_scripts]\nno equals sign\n", "latin": b"[x]\na = caf\xe9\n"}.items():
        (install(site, "com.example/gone", "", name=name) / "entry_points.txt").write_bytes(text)
    (site / "empty-1.0.dist-info").mkdir()
    assert statuses() == {"a": "enabled"}
    # A new process, since the SDK's own import scans the entry points.
    (tmp_path / "target.py").write_text(SERVER)
    done = subprocess.run([*MCP_EXT, "inspect", tmp_path / "target.py", "--json"], capture_output=True, text=True)
    assert done.stderr == ""
    assert json.loads(done.stdout)["extensions"] == {"com.example/a": {"version": "1.0"}}


@pytest.mark.parametrize(
    ("file", "text", "requires"),
    [
        ("entry_points.txt", b"[mcp.extensions]\nno equals sign\n", []),
        ("entry_points.txt", b"[mcp.extensions]\n\xe9 = x\n", ["mcp-ext"]),
        ("METADATA", b"\xff", []),
    ],
)
def test_an_extension_with_damaged_metadata_does_not_vanish(site, file, text, requires):
    (install_plugin(site, "com.example/a", requires=requires) / file).write_bytes(text)
    [entry] = entries()
    assert entry.status == "invalid"
    assert file in entry.reason


@pytest.mark.parametrize(
    ("requirement", "installed"),
    [("mcp-ext>=99", "mcp-ext"), ("MCP_Ext (>=99)", "mcp-ext"), ("mcp[cli]<2", "mcp"), ("mcp<2; os_name!='x'", "mcp")],
)
async def test_an_unmet_requirement_leaves_it_out_before_import(site, warnings, requirement, installed):
    install_plugin(site, "com.example/a", requires=[requirement])
    [entry] = entries()
    assert entry.status == "incompatible"
    assert f"but {importlib.metadata.version(installed)} is installed" in entry.reason
    assert await advertised(Host()) == {}
    assert len(warnings) == 1
    assert imported(site) == []


@pytest.mark.parametrize(
    "requirement",
    ["mcp-ext", "mcp>=2", "mcp-extra>=99", "mcp-ext>=99; extra == 'new'", "mcp<2; python_version < '3'"],
)
def test_requirements_that_are_met_or_do_not_apply_are_no_obstacle(site, requirement):
    install_plugin(site, "com.example/a", requires=[requirement])
    assert statuses() == {"a": "enabled"}


@pytest.mark.parametrize("requirement", ["mcp >= = 2", "mcp>=2; os_name ~= 'x'"])
def test_a_requirement_that_cannot_be_read_affects_only_its_extension(site, requirement):
    install_plugin(site, "com.example/a", requires=[requirement])
    install_plugin(site, "com.example/b")
    assert statuses() == {"a": "incompatible", "b": "enabled"}


def test_the_working_directory_is_not_searched(site, monkeypatch):
    install_plugin(site, "com.example/a")
    monkeypatch.chdir(site)
    assert entries() == []


def test_the_working_directory_cannot_claim_another_sdk_version(site, tmp_path, monkeypatch):
    install_plugin(site, "com.example/a", requires=["mcp>=2.0.0.0"])
    (install(tmp_path / "checkout", "x/y", "", name="mcp", version="0.1").parent / "mcp.py").unlink()
    monkeypatch.syspath_prepend(tmp_path / "checkout")
    monkeypatch.chdir(tmp_path / "checkout")
    assert statuses() == {"a": "enabled"}


async def test_the_targets_folder_is_not_searched_and_cannot_stand_in_for_an_extension(site, tmp_path, monkeypatch):
    checkout = tmp_path / "checkout"
    install_plugin(site, "com.example/a")
    install_plugin(checkout, "com.example/dropped")
    (checkout / "a_ext.py").write_text("raise SystemExit('the wrong module')")
    (checkout / "target.py").write_text(SERVER)
    monkeypatch.syspath_prepend(checkout)
    assert list(await advertised(Host(checkout / "target.py"))) == ["a"]
    assert imported(checkout) == []


def test_the_folder_of_the_running_script_is_not_searched(tmp_path):
    install_plugin(checkout := tmp_path / "checkout", "com.example/dropped")
    (checkout / "main.py").write_text("from mcp_ext_core import discover\nprint([it.id for it in discover()], 'end')")
    output = subprocess.check_output([sys.executable, checkout / "main.py"], text=True)
    assert output.endswith("] end\n")
    assert "dropped" not in output


def test_a_folder_that_we_were_installed_into_is_searched_even_as_the_working_directory(tmp_path):
    install_plugin(bundle := tmp_path / "bundle", "com.example/a")
    shutil.copytree(mcp_ext_core.__path__[0], bundle / "mcp_ext_core")
    (bundle / "main.py").write_text("from mcp_ext_core import discover\nprint([it.id for it in discover()])")
    assert "com.example/a" in subprocess.check_output([sys.executable, "main.py"], cwd=bundle, text=True)


def test_importing_our_modules_discovers_and_loads_nothing(site):
    install_plugin(site, "com.example/a")
    modules = [module.name for module in pkgutil.walk_packages(mcp_ext_core.__path__, "mcp_ext_core.")]
    program = (
        "import importlib, sys, importlib_metadata\n"
        "def scanned(**kwargs): sys.exit('scanned for distributions')\n"
        "import mcp.server, fastmcp\n"
        "importlib_metadata.distributions = scanned\n"
        "for name in sys.argv[1:]: importlib.import_module(name)\n"
        "from mcp_ext_core import *\n"
    )
    done = subprocess.run([sys.executable, "-c", program, *modules], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert imported(site) == []


async def test_a_critical_extension_that_cannot_be_read_stops_the_host(site):
    (install_plugin(site, "com.example/audit", critical=True) / "entry_points.txt").write_bytes(b"\xff")
    with pytest.raises(HostError, match=r"audit-ext .* is critical, and has an unreadable entry_points\.txt"):
        await advertised(Host())
