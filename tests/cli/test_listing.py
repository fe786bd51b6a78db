import json
import sys

import pytest

from tests.support.sites import imported, install, install_hello, install_plugin


def test_list_prints_a_table_and_the_reasons(site, cli):
    install_hello(site)
    install_plugin(site, "com.example/new", requires=["mcp-ext>=99"])
    output = cli("list").stdout
    rows = [line.split() for line in output.splitlines()]
    assert rows[:3] == [
        ["ID", "STATUS", "DISTRIBUTION", "VERSION"],
        ["com.example/hello", "enabled", "hello-ext", "1.0.0"],
        ["com.example/new", "incompatible", "new-ext", "1.0"],
    ]
    assert "com.example/new (new-ext 1.0) needs mcp-ext>=99, but" in output


def test_list_prints_json(site, cli):
    install_hello(site)
    assert json.loads(cli("list", "--json").stdout)[0] == {
        "id": "com.example/hello",
        "status": "enabled",
        "distribution": "hello-ext",
        "version": "1.0.0",
        "reason": None,
    }


def test_list_takes_the_flags_of_serve(site, statuses):
    install_hello(site)
    assert statuses("--without", "hello") == {"hello-ext": "disabled"}


def test_with_nothing_installed_list_names_the_environment_and_how_to_install(cli):
    output = cli("list").stdout
    assert f"Environment: {sys.prefix}\n" in output
    assert "You have installed no extensions" in output
    assert "pip install" in output


def test_metadata_cannot_control_the_terminal_or_break_a_narrow_encoding(site, process):
    install(site, "com.exämple/✓\x1b[2J", "", name="odd")
    output = process("list", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "\\u2713\\u001b[2J" in output
    assert "\x1b" not in output


@pytest.mark.parametrize("arguments", [["list"], ["--help"], ["serve", "--help"], ["disable", "a"]], ids=" ".join)
def test_quick_commands_import_neither_the_sdk_nor_a_plugin(site, process, arguments):
    info = install_plugin(site, "com.example/a", prelude="raise SystemExit(3)", requires=["mcp-ext>=0.1"])
    with (info / "entry_points.txt").open("a") as file:
        file.write("[mcp_ext.commands]\nown = a_ext:command\n")
    trace = process(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in trace.splitlines()}
    assert "click" in packages
    assert not packages & {"mcp", "mcp_types", "pydantic", "anyio", "starlette", "pluggy", "mcp_ext_plugins"}
    assert imported(site) == []


def test_show_describes_options_and_methods_and_reveals_no_secret(site, process, tmp_path):
    body = """
        token: str = Field("none", description="Opens the door")
        key: str = Field(default_factory=lambda: os.environ["KEY"])

        @method("com.example/a/open")
        async def open(self, door: int, wide: bool = False) -> dict:
            '''Open a door.'''
    """
    install_plugin(
        site,
        "com.example/a",
        body,
        prelude="import os\nfrom pydantic import Field\nprint('noise')\nos.write(1, b'more')",
    )
    (tmp_path / "c.toml").write_text('[extensions."com.example/a"]\ntoken = "hunter2"')
    done = process("show", "a", "--config", "c.toml", env={"KEY": "hunter3"})
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert 'Descriptor {"version": "1.0"}' in lines
    assert 'token str "none" Opens the door' in lines
    assert "com.example/a/open door: int, wide?: bool dict Open a door." in lines
    assert "hunter" not in done.stdout + done.stderr
    assert done.stderr == "noise\nmore"


def test_show_gives_schemas_stages_and_the_place_in_the_order(site, cli):
    body = """
        __doc__ = "Opens doors."
        wait: timedelta = timedelta(seconds=5)
        '''How long to hold it.'''

        @method("com.example/b/open")
        async def open(self, door: int) -> Opened: ...

        @intercept("tools/call", stage="front")
        async def watch(self, ctx, call_next): ...
    """
    prelude = """
        from datetime import timedelta
        from pydantic import BaseModel
        class Opened(BaseModel):
            wide: bool
    """
    install_plugin(site, "com.example/a")
    install_plugin(site, "com.example/b", body, prelude=prelude)
    install_plugin(site, "com.example/c", critical=True)
    assert {
        "Summary Opens doors.",
        "Order 3 of 3; inside com.example/c, com.example/a",
        "Intercepts tools/call (front)",
        'wait timedelta "PT5S" How long to hold it.',
        "com.example/b/open door: int {wide: bool}",
    } <= {" ".join(line.split()) for line in cli("show", "b").stdout.splitlines()}
    [method] = json.loads(cli("show", "b", "--json").stdout)["methods"]
    assert method["params_schema"]["properties"]["door"]["type"] == "integer"
    assert method["result_schema"]["required"] == ["wide"]


def test_show_lists_the_options_of_an_extension_that_lacks_one(site, cli):
    install_plugin(site, "com.example/a", "token: str")
    facts = json.loads(cli("show", "a-ext", "--json", status=1).stdout)
    assert facts["status"] == "failed"
    assert [(option["name"], option["default"]) for option in facts["options"]] == [("token", "required")]


def test_show_imports_an_extension_that_is_off_only_when_asked(site, cli):
    install_plugin(site, "com.example/a", "size: int = 1", name="mcp-ext")
    assert "--with com.example/a" in cli("show", "a").stdout
    assert imported(site) == []
    assert "size" in cli("show", "a", "--with", "a").stdout


def test_show_suggests_the_nearest_id(site, cli):
    install_hello(site)
    assert "Did you mean 'hello'?" in cli("show", "helo", status=1).stderr
