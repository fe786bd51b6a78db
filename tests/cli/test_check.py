"""`mcp-ext check`: each fault is found, with its fix, and no extension takes the command with it."""

import json
import tempfile
import zipfile

import psutil
import pytest

from tests.support.hosts import wait_until
from tests.support.sites import imported, install, install_hello, install_plugin

PRELUDE = """
import atexit, os, subprocess, sys, threading, time
from contextlib import asynccontextmanager
import anyio
from mcp import MCPError
from mcp.client.extension import ClientExtension
from pydantic import BaseModel, field_validator
from mcp_ext_core import client_descriptor, require_client
"""
PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "a-ext"
version = "1.0"
"""


def plugin(site, body="", prelude="", identifier="com.example/a", **metadata):
    return install_plugin(site, identifier, body, prelude=PRELUDE + prelude, **{"requires": ["mcp-ext"], **metadata})


def wheel_of(folder, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder))
    return path


@pytest.fixture
def findings(cli):
    """One line for each finding."""

    def check(*arguments, status=1):
        reports = json.loads(cli("check", "--json", *arguments, status=status).stdout)
        return [f"{it['level']} {it['topic']}: {it['message']}" for report in reports for it in report["findings"]]

    return check


def assert_found(found, *expected):
    """Each finding, in order, starts with the first text of its pair and holds the second."""
    assert len(found) == len(expected), found
    for finding, (start, text) in zip(found, expected, strict=True):
        assert finding.startswith(start), found
        assert text in finding, found


def test_a_sound_extension_passes_and_its_methods_never_run(site, cli, tmp_path):
    body = """
        @method("com.example/a/purge")
        async def purge(self, older_than: float | None = None) -> None:
            open("purged", "w").close()

        @intercept("tools/call", "tasks/get", "com.example/b/purge")
        async def deny(self, ctx, call_next):
            raise MCPError(403, "A refusal is no fault")
    """
    plugin(site, body)
    done = cli("check", "a", "--strict")
    assert done.stdout == "com.example/a (a-ext 1.0): ok\nChecked 1 extension: 0 errors, 0 warnings.\n"
    assert not (tmp_path / "purged").exists()


def test_warnings_fail_when_strict(site, findings):
    prelude = """
time.sleep(1.05)
class Half(ClientExtension):
    identifier = "com.example/a"
    def __init__(self, key): ...
"""
    body = """
        client = Half
        size: int = None

        @method("open")
        async def open(self, door) -> None: ...

        @intercept("tool/call")
        async def guard(self, ctx, call_next): ...
    """
    plugin(site, body, prelude, requires=["absent-library>=2"])
    assert_found(
        findings("a", "--strict"),
        ("warning packaging", "needs absent-library>=2, but none is installed"),
        ("warning import", "s to import"),
        ("warning options", "needs key, so its client half was not tried"),
        ("warning packaging", 'Add "mcp-ext" to `dependencies`'),
        ("warning options", "default for size"),
        ("warning names", "Start it with com.example/a/"),
        ("warning params", "any value for door"),
        ("warning names", 'Did you mean "tools/call"?'),
    )


def test_a_wheel_may_require_options(findings, tmp_path):
    plugin(tmp_path / "new", "token: str")
    found = findings(wheel_of(tmp_path / "new", tmp_path / "a.whl"), status=0)
    assert_found(found, ("warning options", "needs token, so it was not tried. Give --config"))


def test_faults_in_what_it_prints_advertises_and_answers(site, findings, tmp_path):
    prelude = """
os.write(1, b"noise")
class Half(ClientExtension):
    identifier = "com.example/a"
atexit.register(print, "bye")
class Params(BaseModel):
    name: str
    @field_validator("name", mode="before")
    @classmethod
    def tidy(cls, name):
        return name.strip()
"""
    body = """
        client = Half
        token: str

        def settings(self, ctx):
            return {"url": f"https://example.com/?key={self.token}"}

        @intercept("tools/list")
        async def only_modern(self, ctx, call_next):
            assert ctx.protocol_version >= "2026"
            return await call_next(ctx)

        @method("com.example/a/greet")
        async def greet(self, params: Params) -> None: ...

        @intercept("prompts/get")
        async def assume(self, ctx, call_next):
            client_descriptor(ctx, "com.example/other")["depth"]

        @intercept("resources/read")
        async def demand(self, ctx, call_next):
            require_client(ctx, self.identifier)
            return await call_next(ctx)

        @asynccontextmanager
        async def extension_lifespan(self):
            yield
            raise OSError("cannot flush")
    """
    plugin(site, body, prelude)
    (tmp_path / "c.toml").write_text('[extensions."com.example/a"]\ntoken = "hunter2hunter2"')
    found = findings("a", "--config", "c.toml")
    assert "hunter2" not in str(found)
    assert_found(
        found,
        ("error import", "printed to stdout"),
        ("error descriptor", "advertises the value of token"),
        ("error requests: breaks prompts/get for a 2026 client (TypeError", "a_ext.py:"),
        ("error params", "AttributeError"),
        ("error stop", "cannot flush"),
        ("warning requests", "refuses resources/read to a 2026 client that declares nothing"),
        ("error requests", "breaks tools/list for a 2025 client (AssertionError"),
        ("error stop", "printed to stdout while the process was exiting"),
    )


@pytest.mark.parametrize(
    ("body", "prelude", "start", "text"),
    [
        ("", "sys.exit(3)", "error import", "SystemExit: 3"),
        ("", "os.abort()", "error import", "ended the process while it was imported (Abort"),
        ("identifier = 'com.example/b'", "", "error id", '"com.example/b" = "a_ext:Plugin"'),
        ("token: str", "", "error options", "needs token"),
        ("def settings(self): return []", "", "error descriptor", "must return a dict"),
        ("requires_extensions = ['com.example/b']", "", "error start", "requires com.example/b"),
        ("def extension_lifespan(self): os._exit(0)", "", "error start", "while it was started (status 0)"),
    ],
)
def test_what_keeps_it_from_being_served(site, findings, body, prelude, start, text):
    plugin(site, body, prelude)
    assert_found(findings(), (start, text))


def test_one_that_hangs_is_ended_with_its_children(site, findings, tmp_path):
    prelude = """
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
with open("pids", "w") as file:
    print(os.getpid(), child.pid, file=file)
time.sleep(600)
"""
    plugin(site, prelude=prelude)
    assert_found(findings("--timeout", "2"), ("error import", "hung for 2 s while it was imported"))

    def has_ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(has_ended(int(pid)) for pid in (tmp_path / "pids").read_text().split()))


def test_a_thread_that_outlives_it_is_found(site, findings):
    plugin(site, prelude="threading.Thread(target=time.sleep, args=[600]).start()")
    assert_found(findings("--timeout", "5"), ("error stop", "while the process was exiting"))


def test_a_name_that_another_has_is_found_although_a_third_crashes(site, findings):
    body = "@method('com.example/shared')\nasync def shared(self) -> None: ..."
    plugin(site, body)
    plugin(site, prelude="os.abort()", identifier="com.example/b")
    plugin(site, body, identifier="com.example/c")
    assert_found(findings("a"), ("error names", "shares the method com.example/shared with com.example/c"))


def test_a_real_target_is_tried_but_its_tools_are_not_called(site, findings, tmp_path):
    (tmp_path / "server.py").write_text(
        "from mcp.server import MCPServer\nserver = MCPServer('s')\n@server.tool()\ndef add(): ..."
    )
    plugin(site, "def tools(self): return [ToolBinding(add)]", "from mcp.server.extension import *\ndef add(): ...")
    assert_found(findings("--target", "server.py"), ("error start", "the tool add, which the target already has"))


def test_what_it_requires_is_on_and_nothing_else_is_started(site, findings):
    plugin(site, "requires_extensions = ['com.example/b']")
    plugin(site, "def extension_lifespan(self): raise OSError('b was started')", identifier="com.example/b")
    plugin(site, "def extension_lifespan(self): raise OSError('0 was started')", identifier="com.example/0")
    assert_found(findings("a"), ("error start", "b was started"))


def test_a_client_half_alone_is_checked(site, findings):
    source = """
        from mcp.client.extension import ClientExtension
        class Plugin(ClientExtension):
            identifier = "com.example/a"
            def settings(self): raise OSError("no settings")
    """
    install(site, "com.example/a", source)
    assert_found(findings(), ("error start", "no settings"))


def test_metadata_is_judged_without_an_import(site, findings):
    plugin(site, identifier="hello")
    plugin(site, requires=["mcp-ext>=99"])
    for name in ("b1", "b2"):
        plugin(site, identifier="com.example/b", name=name)
    assert_found(
        findings(),
        ("error packaging", "needs mcp-ext>=99"),
        ("error id", "is in b1 and b2"),
        ("error id", "is in b1 and b2"),
        ("error id", '"com.example/hello" = "hello_ext:Plugin"'),
    )
    assert imported(site) == []


def test_all_that_is_installed_is_checked_but_what_is_off_is_imported_only_when_named(site, cli):
    plugin(site)
    plugin(site, identifier="com.example/b", requires=["mcp-ext>=99"])
    cli("disable", "a")
    cli("disable", "b")
    said = cli("check").stdout
    assert "warning (packaging): It needs mcp-ext>=99" in said
    assert "only the metadata was checked: com.example/a, com.example/b, io.modelcontextprotocol/" in said
    assert imported(site) == []
    assert "com.example/a (a-ext 1.0): ok" in cli("check", "com.example/a").stdout


def test_a_wheel_is_checked_in_place_of_the_installed_version(site, findings, tmp_path):
    plugin(site)
    plugin(tmp_path / "new", prelude="raise OSError('only in 2.0')", version="2.0")
    assert_found(findings(wheel_of(tmp_path / "new", tmp_path / "a.whl")), ("error import", "only in 2.0"))

    (tmp_path / "new" / "a_ext.py").unlink()
    assert_found(findings(wheel_of(tmp_path / "new", tmp_path / "a.whl")), ("error packaging", "not in the wheel"))


def test_a_wheel_whose_id_is_taken(site, findings, tmp_path):
    install_hello(site)
    plugin(tmp_path / "new", identifier="com.example/hello", name="other")
    assert_found(findings(wheel_of(tmp_path / "new", tmp_path / "a.whl")), ("error id", "with hello-ext"))


@pytest.mark.parametrize(
    ("entry_points", "line"),
    [
        ("", '"com.example/name" = "module:Class"'),
        ("[mcp_extensions]\ncom.example/a = a_ext:Plugin", '"com.example/a" = "a_ext:Plugin"'),
    ],
)
def test_with_no_entry_point_the_lines_to_write_are_shown(site, cli, tmp_path, entry_points, line):
    (plugin(site) / "entry_points.txt").write_text(entry_points)
    for subject in ("a-ext", wheel_of(site, tmp_path / "a.whl")):
        assert cli("check", subject, status=1).stderr.endswith(f'[project.entry-points."mcp.extensions"]\n{line}\n')


def test_an_unquoted_group_is_shown_with_its_quotes(cli, tmp_path):
    line = '"com.example/a" = "a_ext:Plugin"'
    (tmp_path / "pyproject.toml").write_text(f"{PROJECT}[project.entry-points.mcp.extensions]\n{line}")
    assert cli("check", ".", status=1).stderr.endswith(f'[project.entry-points."mcp.extensions"]\n{line}\n')


def test_a_project_that_cannot_be_built_gets_its_backends_words(cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text(f'{PROJECT}readme = "ABSENT.md"')
    assert "ABSENT.md" in cli("check", ".", status=1).stderr


@pytest.mark.parametrize(
    ("subject", "text"),
    [
        ("absent.whl", "does not exist"),
        ("cut.whl", "cannot be read as a wheel"),
        ("a-1.0.tar.gz", "is not a wheel"),
        ("empty.whl", "exactly one .dist-info"),
        (".", "has no pyproject.toml"),
        ("helo", "Did you mean 'hello'?"),
    ],
)
def test_a_wrong_subject_gets_a_clear_error_and_leaves_nothing(site, cli, tmp_path, monkeypatch, subject, text):
    install_hello(site)
    (tmp_path / "cut.whl").write_bytes(wheel_of(site, tmp_path / "whole.whl").read_bytes()[:200])
    (tmp_path / "a-1.0.tar.gz").touch()
    zipfile.ZipFile(tmp_path / "empty.whl", "w").close()
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    assert text in cli("check", subject, status=1).stderr
    assert list(temporary.iterdir()) == []
