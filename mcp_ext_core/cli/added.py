"""The commands that extensions add, through `mcp_ext.commands` entry points."""

from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from mcp_ext_core.errors import HostError, describe, printable

if TYPE_CHECKING:
    from importlib_metadata import EntryPoint

GROUP = "mcp_ext.commands"


class AddedCommand(click.Command):
    """Stands in for an extension's command in help, and imports it only to run it."""

    name: str

    def __init__(self, name: str, points: "list[EntryPoint]") -> None:
        self._points = points
        self._adders = " and ".join(sorted(map(_adder, points)))
        super().__init__(printable(name), help=printable(f"Added by {self._adders}."))

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        try:
            command = self._load()
        except HostError:
            if not extra.get("resilient_parsing"):  # Shell completion has no place for a message.
                raise
            command = click.Command(self.name)
        return command.make_context(info_name, args, parent, **extra)

    def _load(self) -> click.Command:
        from mcp_ext_core.registry.metadata import trusted_imports

        point, *rivals = self._points
        if rivals:
            raise HostError(f"The command {self.name} is added by {self._adders}. Uninstall all but one.")
        problem = f"The command {self.name} ({point.value})"
        try:
            with trusted_imports():
                command = point.load()
        except (Exception, SystemExit) as error:
            raise HostError(f"{problem} cannot be loaded: {describe(error)}") from error
        if not isinstance(command, click.Command):
            raise HostError(f"{problem} is not a click command. Its author must add @click.command()")
        return command


def _adder(point: "EntryPoint") -> str:
    from mcp_ext_core.registry.metadata import read_metadata

    distribution: Any = point.dist
    metadata = read_metadata(distribution)
    return metadata["Name"] if metadata else point.value


def added_commands() -> list[AddedCommand]:
    from mcp_ext_core.registry.metadata import distributions, entry_points

    by_name = defaultdict(list)
    for distribution in distributions():
        with suppress(ValueError, TypeError):
            for point in entry_points(distribution, GROUP):
                by_name[point.name].append(point)
    return [AddedCommand(name, points) for name, points in by_name.items()]
