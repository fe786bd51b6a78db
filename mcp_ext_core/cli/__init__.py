"""The command line. Commands import the SDK only when they run, so that `list` and `--help` stay fast."""

import os
from functools import cached_property
from typing import Any

import click

from mcp_ext_core.cli import authoring, listing, servers, switches
from mcp_ext_core.cli.added import added_commands
from mcp_ext_core.cli.parameters import config_option
from mcp_ext_core.errors import HostError, printable


class _Main(click.Group):
    """Our commands, and those that extensions add."""

    @cached_property
    def _added(self) -> dict[str, click.Command]:
        return {command.name: command for command in added_commands() if command.name not in self.commands}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *sorted(self._added)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._added.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        from mcp_ext_core.registry.metadata import skip_unreadable_entry_points

        skip_unreadable_entry_points()
        try:
            return super().invoke(ctx)
        except HostError as error:
            if os.environ.get("MCP_EXT_DEBUG"):
                raise
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="mcp-ext")
def main() -> None:
    """Give any MCP server the extensions that are installed here."""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@config_option
def completion(shell: str, config: str | None) -> None:
    """Print the script that completes commands and IDs.

    Add to your shell's start-up file: eval "$(mcp-ext completion bash)"
    """
    from click.shell_completion import get_completion_class

    complete = get_completion_class(shell)
    assert complete is not None
    click.echo(complete(main, {}, "mcp-ext", "_MCP_EXT_COMPLETE").source())


for _command in (
    listing.list_extensions,
    listing.show,
    switches.enable,
    switches.disable,
    servers.serve,
    servers.inspect,
    servers.call,
    authoring.new,
    authoring.check,
    completion,
):
    main.add_command(_command)
