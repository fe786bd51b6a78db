"""`serve`, `inspect` and `call`."""

import json
import sys
from typing import Any

import click

from mcp_ext_core.cli.client_options import set_option
from mcp_ext_core.cli.output import as_text, compact, print_json, print_table, print_text
from mcp_ext_core.cli.parameters import TargetCommand, config_option, json_option, switch_options
from mcp_ext_core.collector import long_lived
from mcp_ext_core.errors import HostError

_TARGET = "TARGET is file.py[:name], module:name, a URL, or -- COMMAND... at the end of the line."
_target_argument = click.argument("target", nargs=-1, metavar="[TARGET]", type=click.Path(readable=False))
_era_option = click.option("--legacy", is_flag=True, help="Connect with initialize, as clients up to 2025-11-25 do.")


@click.command(cls=TargetCommand, epilog=_TARGET, short_help="Serve any server with the extensions that are on.")
@_target_argument
@click.option("--http", metavar="[HOST:]PORT", help="Serve Streamable HTTP at /mcp instead of stdio.")
@click.option("--allow-unauthenticated", is_flag=True, help="Listen beyond loopback with no authentication.")
@switch_options
@config_option
def serve(
    target: tuple[str, ...], command: list[str], http: str | None, allow_unauthenticated: bool, **choices: Any
) -> None:
    """Serve TARGET with the extensions that are on, or the extensions alone."""
    with long_lived():
        from mcp_ext_core.host import Host

    if http is not None:
        from mcp_ext_core.transports.http.listener import Address

        try:
            Address.parse(http)
        except HostError as error:
            raise click.BadParameter(str(error), param_hint="--http") from None
    host = Host(_target(target, command) if target or command else None, **choices)
    host.run(http, allow_unauthenticated=allow_unauthenticated)


@click.command(cls=TargetCommand, epilog=_TARGET)
@_target_argument
@json_option
@_era_option
@set_option
@switch_options
@config_option
def inspect(target: tuple[str, ...], command: list[str], as_json: bool, **choices: Any) -> None:
    """Show what any server advertises."""
    with long_lived():
        from mcp_ext_core.cli.talking import advertised, talk

    facts = talk(_target(target, command), advertised, **choices)
    if as_json:
        return print_json(facts)
    server = facts["serverInfo"] or {}
    rows = {
        "Server": f"{server.get('name', 'unnamed')} {server.get('version', '')}",
        "Protocol": facts["protocolVersion"],
        "Capabilities": ", ".join(name for name in facts["capabilities"] if name != "extensions") or "none",
        "Instructions": facts["instructions"],
    }
    print_table(row for row in rows.items() if row[1])
    print_text()
    if not facts["extensions"]:
        return print_text("It advertises no extensions.")
    return _print_descriptors(facts["extensions"])


def _print_descriptors(descriptors: dict[str, dict[str, Any]]) -> None:
    """A list of objects would be unreadable on one line, so each gets a table of its own."""
    rows, tables = [], []
    for name, descriptor in descriptors.items():
        lists = {key: value for key, value in descriptor.items() if _is_list_of_objects(value)}
        rows.append((name, compact({key: value for key, value in descriptor.items() if key not in lists})))
        tables += [(f"{key} of {name}:", items) for key, items in lists.items()]
    print_table(rows, ("EXTENSION", "DESCRIPTOR"))
    for title, items in tables:
        columns = list(dict.fromkeys(key for item in items for key in item))
        print_text(f"\n{title}")
        print_table(([_cell(item.get(key, "")) for key in columns] for item in items), [key.upper() for key in columns])


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and any(value) and all(isinstance(item, dict) for item in value)


def _cell(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}={as_text(item)}" for key, item in value.items())
    return as_text(value)


@click.command(cls=TargetCommand, epilog=f"{_TARGET} JSON holds the params; - reads them from stdin.")
@click.argument("words", nargs=-1, metavar="TARGET METHOD [JSON]")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)  # Typed from habit: it prints nothing else.
@_era_option
@set_option
@switch_options
@config_option
def call(words: tuple[str, ...], command: list[str], **choices: Any) -> None:
    """Send one request to any server, and print its result as JSON."""
    rest = words if command else words[1:]
    if len(rest) not in (1, 2):
        raise click.UsageError("Write: mcp-ext call TARGET METHOD [JSON], or mcp-ext call METHOD [JSON] -- COMMAND...")
    params = _params(rest[1] if len(rest) == 2 else "{}")
    with long_lived():
        from mcp_ext_core.cli.talking import request, talk

    result = talk(command or words[0], lambda client: request(client, rest[0], params), **choices)
    print_json(result)
    if rest[0] == "tools/call" and result.get("isError"):
        raise SystemExit(1)


def _target(target: tuple[str, ...], command: list[str]) -> str | list[str]:
    if len(target) + bool(command) != 1:
        raise click.UsageError(f"Name one target. {_TARGET}")
    return command or target[0]


def _params(text: str) -> dict[str, Any]:
    example = """'{"name": "Ada"}'"""
    try:
        params = json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The params are not JSON: {error}. Quote them for the shell, as in {example}") from None
    if not isinstance(params, dict):
        raise click.UsageError(f"The params must be a JSON object, as in {example}")
    return params
