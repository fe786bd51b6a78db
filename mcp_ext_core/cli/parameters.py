"""The arguments and options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from mcp_ext_core.registry.ids import OFFICIAL_IDS, is_valid_extension_id, last_part

Function = TypeVar("Function", bound=Callable[..., Any])


def _complete_id(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    from mcp_ext_core.registry.discovery import installed_entries

    ids = [entry.id for entry in installed_entries() if is_valid_extension_id(entry.id)]
    names = {*ids, *map(last_part, ids), *OFFICIAL_IDS} if typed else set(ids)
    return sorted(name for name in names if name.startswith(typed))


config_option = click.option(
    "--config", type=click.Path(), metavar="FILE", help="The config file. Default: $MCP_EXT_CONFIG, or none."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
id_argument = click.argument("typed", metavar="ID", shell_complete=_complete_id)


def switch_options(function: Function) -> Function:
    shared: dict[str, Any] = {"multiple": True, "metavar": "ID", "shell_complete": _complete_id}
    function = click.option("--without", "disable", help="Turn an extension off for this run.", **shared)(function)
    return click.option("--with", "enable", help="Turn an extension on for this run.", **shared)(function)


class TargetCommand(click.Command):
    """A command whose TARGET may be `-- COMMAND...` at the end of the line. It gets that as `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        command = args[split + 1 :]
        if split < len(args) and not command and not ctx.resilient_parsing:
            raise click.UsageError("Write the server's command after --.", ctx)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = command
        return rest
