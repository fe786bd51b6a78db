"""`enable` and `disable`."""

from typing import TYPE_CHECKING

import click

from mcp_ext_core.cli.output import print_text, stray_output_to_stderr
from mcp_ext_core.cli.parameters import config_option, id_argument
from mcp_ext_core.errors import HostError

if TYPE_CHECKING:
    from mcp_ext_core.registry.config import Config


@click.command(short_help="Turn an extension on.")
@id_argument
@config_option
def enable(typed: str, config: str | None) -> None:
    """Turn an extension on, for this Python environment or in the --config file."""
    _switch(typed, config, on=True)


@click.command(short_help="Turn an extension off.")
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
    source = names.resolve_rival(typed, entries, on=on)
    identifier = (names.resolve_id if on or source else names.resolve_id_to_turn_off)(typed, entries)
    if not (same_id := [entry for entry in entries if entry.id == identifier]):
        raise names.not_installed(typed, entries)
    changes: dict[str, bool | str] = {"from": source} if source else {}
    if on or not source:
        changes["enabled"] = on
    if on and is_outside_only(same_id[0], config):
        raise config.error(f"{identifier} is outside `only`. Add it to that list.")
    if not config_path and identifier in config.sections:
        section = {"enabled": True, **config.sections[identifier]}
        if any(section.get(key, value) != value for key, value in changes.items()):
            raise config.error(f"this file decides on {identifier}. To edit it, add: --config {config.path}")
    if on:
        # The record also holds for servers that run with no config file.
        _check_that_it_loads(identifier, typed, config if config_path else Config())
    if config_path and config.path:
        path = record.write_to_config(config.path, identifier, changes)
    else:
        path = record.write_record(identifier, changes)
    outcome = f"comes from {source}" if source else "is on" if on else "is off"
    print_text(f"{identifier} {outcome} ({path})")


def _check_that_it_loads(identifier: str, typed: str, config: "Config") -> None:
    """Naming an extension that cannot start would stop every server in this environment."""
    from mcp_ext_core.dispatch.loading import construct, contained, import_entry, load_alone
    from mcp_ext_core.registry.selection import select

    with stray_output_to_stderr():
        roster = load_alone(entries := select(config, enable=[typed]), config)
        server_halves = {entry.id for entry in roster.entries if entry.status != "disabled"}
        for entry in entries:
            if entry.id == identifier and entry.status == "enabled" and identifier not in server_halves:
                with contained(entry, roster.absent):  # It is a client half alone, which a host passes over.
                    options = config.options(identifier) | config.client_options(identifier)
                    construct(import_entry(entry), entry, options, config)
    roster.leave_out_dependents(on_target=())
    for entry in roster.absent:
        if entry.id == identifier and entry.required:
            raise HostError(f"Not enabled: {entry} {entry.reason}")
