"""`enable` and `disable`."""

from typing import TYPE_CHECKING

import click

from mcp_ext_core.cli.output import print_text, stray_output_to_stderr
from mcp_ext_core.cli.parameters import config_option, id_argument
from mcp_ext_core.errors import HostError

if TYPE_CHECKING:
    from mcp_ext_core.registry.config import Config


@click.command()
@id_argument
@config_option
def enable(typed: str, config: str | None) -> None:
    """Turn an extension on, for this Python environment or in the --config file."""
    _switch(typed, config, on=True)


@click.command()
@id_argument
@config_option
def disable(typed: str, config: str | None) -> None:
    """Turn an extension off, for this Python environment or in the --config file."""
    _switch(typed, config, on=False)


def _switch(typed: str, config_path: str | None, *, on: bool) -> None:
    from mcp_ext_core.registry import names, record
    from mcp_ext_core.registry.config import Config
    from mcp_ext_core.registry.selection import is_outside_only, select

    config = Config.load(config_path)
    entries = select(config)
    identifier = (names.resolve_id if on else names.resolve_id_to_turn_off)(typed, entries)
    if not (same_id := [entry for entry in entries if entry.id == identifier]):
        raise names.not_installed(typed, entries)
    if on and is_outside_only(same_id[0], config):
        raise config.error(f"{identifier} is outside `only`. Add it to that list.")
    if not config_path and identifier in config.sections and config.sections[identifier].get("enabled", True) != on:
        raise config.error(f"this file decides on {identifier}. To edit it, add: --config {config.path}")
    if on:
        _check_that_it_loads(identifier, config)
    if config_path and config.path:
        path = record.write_to_config(config.path, identifier, on)
    else:
        path = record.write_record(identifier, on)
    print_text(f"{identifier} is {'on' if on else 'off'} ({path})")


def _check_that_it_loads(identifier: str, config: "Config") -> None:
    """Naming an extension that cannot start would stop every server in this environment."""
    from mcp_ext_core.host import Host

    with stray_output_to_stderr():
        entries = Host(config=config.path, enable=[identifier]).entries()
    for entry in entries:
        if entry.id == identifier and entry.required and entry.status != "enabled":
            raise HostError(f"Not enabled: {entry} {entry.reason}")
