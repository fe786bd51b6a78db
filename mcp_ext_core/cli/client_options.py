"""`--set ID:KEY=VALUE`: the options of client halves, on the command line."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from mcp_ext_core.errors import HostError

if TYPE_CHECKING:
    from mcp.client.extension import ClientExtension


class Assignment(NamedTuple):
    extension: str
    key: str
    value: Any


def _parse(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> list[Assignment]:
    assignments = []
    for text in texts:
        name, equals, value = text.partition("=")
        extension, _, key = name.partition(":")
        if not (extension and key and equals):
            raise click.BadParameter("Write ID:KEY=VALUE, as in hello:greeting=Hi")
        assignments.append(Assignment(extension, key, _value(value)))
    return assignments


def _value(text: str) -> Any:
    """JSON where nothing is lost by that: `1.10` stays text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict | list | str) or json.dumps(value) == text:
            return value
    return text


set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="ID:KEY=VALUE",
    callback=_parse,
    help="Use an extension's client half, with this option.",
)


def halves_with(assignments: Sequence[Assignment], config_path: str | None) -> "list[ClientExtension]":
    """The halves that are named, with these options on top of the config file's. Their server halves stay as is."""
    from mcp_ext_core.client_halves import load_halves
    from mcp_ext_core.registry.config import Config
    from mcp_ext_core.registry.names import resolve_id
    from mcp_ext_core.registry.selection import select

    config = Config.load(config_path)
    entries = select(config, enable=[assignment.extension for assignment in assignments], client=True)
    sections: dict[str, Any] = {}
    for typed, key, value in assignments:
        identifier = resolve_id(typed, entries)
        section = sections.get(identifier) or config.sections.get(identifier, {})
        options = section.get("client", {})
        table, dot, inner = key.partition(".")
        known = options[table] if isinstance(options.get(table), dict) else {}
        sections[identifier] = {**section, "client": {**options, table: {**known, inner: value} if dot else value}}
    amended = replace(config, data={**config.data, "extensions": sections})
    halves = load_halves([entry for entry in entries if entry.id in sections], amended)
    if missing := sections.keys() - {half.identifier for half in halves}:
        raise HostError(f"{min(missing)} has no client half, so --set does not apply. Use the config file.")
    return halves
