"""The command line. Commands import the SDK only when they run, so that `list` and `--help` stay fast."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from mcp_ext_core.cli import listing, servers, switches
from mcp_ext_core.cli.parameters import config_option
from mcp_ext_core.errors import HostError, describe, printable

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

COMMANDS_GROUP = "mcp_ext.commands"


class _Main(click.Group):
    """Our commands, and those that extensions add."""

    @cached_property
    def _added(self) -> "dict[str, EntryPoint]":
        return {point.name: point for point in _added_commands() if point.name not in self.commands}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *sorted(self._added)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in self._added:
            return self.commands.get(cmd_name)
        return _AddedCommand(self._added[cmd_name])

    def invoke(self, ctx: click.Context) -> Any:
        from mcp_ext_core.registry.metadata import skip_unreadable_entry_points

        skip_unreadable_entry_points()
        try:
            return super().invoke(ctx)
        except HostError as error:
            if os.environ.get("MCP_EXT_DEBUG"):
                raise
            raise click.ClickException(printable(str(error))) from None


class _AddedCommand(click.Command):
    """Stands in for an extension's command in help, and imports it only to run it."""

    def __init__(self, point: "EntryPoint") -> None:
        super().__init__(point.name, help=printable(f"Added by {point.module}."))
        self._point = point

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        from mcp_ext_core.registry.metadata import trusted_imports

        try:
            with trusted_imports():
                command: click.Command = self._point.load()
            make_context = command.make_context
        except (Exception, SystemExit) as error:
            raise HostError(
                f"The command {self.name} ({self._point.value}) cannot be loaded: {describe(error)}"
            ) from error
        return make_context(*args, **kwargs)


def _added_commands() -> "Iterator[EntryPoint]":
    from mcp_ext_core.registry.metadata import distributions, entry_points

    for distribution in reversed(list(distributions())):
        with suppress(ValueError, TypeError):
            yield from entry_points(distribution, COMMANDS_GROUP)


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
    completion,
):
    main.add_command(_command)
