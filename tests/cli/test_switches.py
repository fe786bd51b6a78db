import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.support.processes import MCP_EXT
from tests.support.sites import install, install_plugin

A = '[extensions."com.example/a"]\n'


def record_of(output):
    return Path(output[output.index("(") + 1 : output.rindex(")")])


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.toml"


def test_disable_and_enable_are_recorded(site, cli, statuses):
    install_plugin(site, "com.example/a")
    assert cli("disable", "a").stdout.startswith("com.example/a is off")
    assert statuses() == {"a-ext": "disabled"}
    assert cli("enable", "a-ext").stdout.startswith("com.example/a is on")
    assert statuses() == {"a-ext": "enabled"}


def test_enable_names_a_bundled_extension(site, cli, statuses):
    install_plugin(site, "com.example/a", name="mcp-ext")
    cli("enable", "a")
    assert statuses() == {"mcp-ext": "enabled"}


def test_flags_and_the_file_win_over_the_record(site, cli, statuses, file):
    install_plugin(site, "com.example/a")
    cli("disable", "a")
    file.write_text(A)
    assert statuses("--config", file) == statuses("--with", "a") == {"a-ext": "enabled"}


def test_the_record_of_an_uninstalled_extension_is_ignored(site, cli, statuses):
    info = install_plugin(site, "com.example/a")
    cli("enable", "a")
    shutil.rmtree(info)
    assert statuses() == {}


def test_simultaneous_commands_lose_nothing(site, statuses):
    for letter in "abcd":
        install_plugin(site, f"com.example/{letter}")
    processes = [subprocess.Popen([*MCP_EXT, "disable", letter], stdout=subprocess.DEVNULL) for letter in "abcd"]
    assert [process.wait() for process in processes] == [0] * 4
    assert set(statuses().values()) == {"disabled"}


@pytest.mark.parametrize("text", ["format = 2", "format = 1\nenabled = 3", "[["])
def test_a_damaged_record_is_named(site, cli, text):
    install_plugin(site, "com.example/a")
    (record := record_of(cli("enable", "a").stdout)).write_text(text)
    assert str(record) in cli("list", status=1).stderr


def test_a_distributions_name_settles_a_shared_id(site, cli, statuses, file):
    install_plugin(site, "com.example/a", name="first")
    second = install_plugin(site, "com.example/a", name="second")
    assert "comes from first" in cli("disable", "second").stdout
    assert statuses() == {"first": "enabled", "second": "disabled"}
    cli("enable", "second")
    assert statuses() == {"first": "disabled", "second": "enabled"}
    file.touch()
    cli("disable", "second", "--config", file)
    assert tomllib.loads(file.read_text()) == {"extensions": {"com.example/a": {"from": "first"}}}
    shutil.rmtree(second)
    assert statuses() == {"first": "enabled"}


def test_editing_the_file_keeps_comments_line_ends_mode_and_links(site, cli, file):
    install_plugin(site, "com.example/a", "text: str = ''")
    install_plugin(site, "com.example/b")
    original = f'# Mine\n{A}text = "${{HOME}}"   # stays\nenabled = true # for now\n'.replace("\n", "\r\n").encode()
    (real := file.with_name("real.toml")).write_bytes(original)
    real.chmod(0o600)
    file.symlink_to(real)
    cli("disable", "a", "--config", file)
    assert real.read_bytes() == original.replace(b"true", b"false")
    cli("enable", "a", "--config", file)
    cli("disable", "b", "--config", file)
    assert real.read_bytes() == original + b'\r\n[extensions."com.example/b"]\r\nenabled = false\r\n'
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\ufeffonly = ['*']",
        A + "text = 'no line end'",
        '[extensions."com.example/a".client]\nx = 1\n',
        '[[extensions."com.example/a".items]]\nx = 1\n',
        '[extensions."com.example/b"]\n[limits]\ndrain = 1\n[extensions."com.example/c"]\n',
        A + 'x = 1\n[limits]\ndrain = 1\n[extensions."com.example/a".client]\ny = 1\n',
        'extensions = { "com.example/b" = { x = 1 } }\n',
        '[extensions]\n"com.example/a" = { x = 1 }\n',
        '[extensions]\n"com.example/a".x = 1\n"com.example/b".x = 1\n',
        'extensions."com.example/b".x = 1\nonly = ["*"]\n[limits]\ndrain = 1\n',
        'extensions."com.example/a".x = 1\nonly = ["*"]\n',
    ],
)
def test_editing_the_file_changes_one_value_however_it_is_laid_out(site, cli, file, text):
    install_plugin(site, "com.example/a")
    file.write_text(text, encoding="utf-8")
    cli("disable", "a", "--config", file)
    expected = tomllib.loads(text.removeprefix("\ufeff"))
    expected.setdefault("extensions", {}).setdefault("com.example/a", {})["enabled"] = False
    assert tomllib.loads(file.read_text(encoding="utf-8-sig")) == expected


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        ({"body": "token: str"}, "token: Field required"),
        ({"body": "requires_extensions = ['com.example/b']"}, "requires com.example/b"),
        ({"prelude": "1 / 0"}, "ZeroDivisionError"),
        ({"requires": ["mcp<1"]}, "needs mcp<1"),
    ],
)
def test_enable_refuses_what_would_stop_every_server(site, cli, statuses, plugin, cause):
    install_plugin(site, "com.example/a", name="mcp-ext", **plugin)
    assert cause in cli("enable", "a", status=1).stderr
    assert statuses() == {"mcp-ext": "disabled"}


def test_enable_refuses_a_client_half_that_lacks_an_option(site, cli):
    source = """
        from mcp.client.extension import ClientExtension

        class Plugin(ClientExtension):
            identifier = "com.example/a"
            def __init__(self, token): ...
    """
    install(site, "com.example/a", source)
    assert "token: Field required" in cli("enable", "a", status=1).stderr


def test_options_in_a_file_count_for_that_file_but_not_for_the_record(site, cli, file, monkeypatch):
    install_plugin(site, "com.example/a", "token: str")
    file.write_text(A + "token = 'x'\n")
    monkeypatch.setenv("MCP_EXT_CONFIG", str(file))
    assert "token: Field required" in cli("enable", "a", status=1).stderr
    assert record_of(cli("enable", "a", "--config", file).stdout) == file


def test_a_switch_that_the_file_would_override_is_refused(site, cli, file):
    install_plugin(site, "com.example/a")
    file.write_text(A)
    assert f"add: --config {file}" in cli("disable", "a", env={"MCP_EXT_CONFIG": file}, status=1).stderr
    file.write_text("only = []")
    assert "outside `only`" in cli("enable", "a", "--config", file, status=1).stderr


def test_disable_needs_the_full_id_of_a_critical_extension(site, cli, statuses):
    install_plugin(site, "com.example/a", critical=True)
    assert "only by its full ID" in cli("disable", "a", status=1).stderr
    cli("disable", "com.example/a")
    assert statuses() == {"a-ext": "disabled"}


def test_an_invalid_entry_can_be_disabled_and_an_unknown_one_cannot(site, cli, statuses):
    install(site, "hello", "")
    cli("disable", "hello")
    assert statuses() == {"hello-ext": "disabled"}
    assert "No installed extension" in cli("disable", "com.example/other", status=1).stderr
