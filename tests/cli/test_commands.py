"""The command line as a whole: usage, added commands and completion."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mcp_ext_core.cli import main
from tests.support.processes import environment, require_program
from tests.support.sites import imported, install_hello, install_plugin

COMMAND = """
    import click
    from mcp_ext_core import HostError

    @click.group()
    def notes():
        '''Manage notes.'''

    @notes.command()
    @click.argument("text")
    def add(text):
        if not text:
            raise HostError("The note is empty.")
        click.echo(f"added {text}")
"""


def install_command(site, line, identifier="com.example/a", prelude=COMMAND):
    with (install_plugin(site, identifier, prelude=prelude) / "entry_points.txt").open("a") as file:
        file.write(f"[mcp_ext.commands]\n{line}\n")


def completions(process, line):
    variables = {"_MCP_EXT_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": line.count(" ")}
    return [row.partition(",")[2] for row in process(env=variables).stdout.split()]


@pytest.mark.parametrize("command", list(main.commands))
def test_every_command_takes_a_config_file(cli, command):
    assert "--config FILE" in cli(command, "--help").stdout


def test_the_manual_has_every_command_and_option():
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    words = {f"mcp-ext {name}" for name in main.commands}
    words |= {flag for it in main.commands.values() for param in it.params for flag in param.opts if flag[0] == "-"}
    assert [word for word in words if word not in manual] == []


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["lst"],
        ["show"],
        ["list", "--jsn"],
        ["inspect"],
        ["inspect", "a.py", "--", "b"],
        ["serve", "--"],
        ["serve", "--http", "eighty"],
        ["call", "a.py"],
        ["call", "a.py", "ping", "{name: 1}"],
        ["call", "a.py", "ping", "[1]"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(cli, arguments):
    done = cli(*arguments, status=2)
    assert (done.stdout, "Usage:" in done.stderr) == ("", True)


def test_a_failure_exits_with_1_and_shows_its_traceback_only_on_request(process):
    done = process("list", "--config", "absent.toml", status=1)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    debug = environment({"MCP_EXT_DEBUG": "1"})
    assert b"Traceback" in subprocess.run(done.args, env=debug, capture_output=True).stderr


def test_an_added_command_is_listed_unimported_and_runs(site, process):
    install_command(site, "notes = a_ext:notes")
    assert "notes Added by a-ext." in " ".join(process("--help").stdout.split())
    assert imported(site) == []
    assert process("notes", "add", "milk").stdout == "added milk\n"
    assert process("notes", "add", "", status=1).stderr == "Error: The note is empty.\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [("notes = absent:notes", "No module named"), ("notes = json:loads", "@click.command"), ("notes = a b", "Error")],
)
def test_a_broken_added_command_fails_alone(site, process, line, cause):
    install_command(site, line)
    assert "notes" in process("--help").stdout
    assert completions(process, "mcp-ext notes x") == []
    assert cause in process("notes", status=1).stderr


def test_an_added_command_replaces_neither_ours_nor_anothers(site, process):
    install_command(site, "list = a_ext:notes\nnotes = a_ext:notes")
    install_command(site, "notes = b_ext:notes", "com.example/b")
    assert json.loads(process("list", "--json").stdout)[0]["id"] == "com.example/a"
    assert "added by a-ext and b-ext" in process("notes", status=1).stderr


def test_commands_and_ids_are_completed(site, process):
    install_hello(site)
    assert completions(process, "mcp-ext di") == ["disable"]
    assert completions(process, "mcp-ext show he") == ["hello"]
    assert completions(process, "mcp-ext serve --with va") == ["variants"]
    assert completions(process, "mcp-ext serve --without com") == ["com.example/hello"]


def test_the_completion_script_works_in_bash(site):
    install_hello(site)
    script = """
        eval "$(mcp-ext completion bash)"
        function=$(complete -p mcp-ext | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        COMP_WORDS=(mcp-ext enable hel) COMP_CWORD=2
        $function mcp-ext
        echo "${COMPREPLY[@]}"
    """
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert subprocess.check_output([require_program("bash"), "-c", script], env=environment(path)) == b"hello\n"


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_have_a_completion_script(cli, shell):
    assert f"_MCP_EXT_COMPLETE={shell}_complete" in cli("completion", shell).stdout
