"""`serve`, `inspect` and `call`."""

import json
import sys
from typing import Any

import click

from mcp_ext_core.cli.output import compact, print_json, print_table, print_text
from mcp_ext_core.cli.parameters import TargetCommand, config_option, json_option, switch_options

_TARGET = "TARGET is file.py[:name], module:name, a URL, or -- COMMAND... at the end of the line."
_era_option = click.option("--legacy", is_flag=True, help="Connect with initialize, as clients up to 2025-11-25 do.")


@click.command(cls=TargetCommand, epilog=_TARGET)
@click.argument("target", required=False, type=click.Path(readable=False))
@click.option("--http", metavar="[HOST:]PORT", help="Serve Streamable HTTP at /mcp instead of stdio.")
@click.option("--allow-unauthenticated", is_flag=True, help="Listen beyond loopback with no authentication.")
@switch_options
@config_option
def serve(
    target: str | None, command: list[str], http: str | None, allow_unauthenticated: bool, **choices: Any
) -> None:
    """Serve TARGET with the extensions that are on, or the extensions alone."""
    from mcp_ext_core.errors import HostError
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
@click.argument("target", required=False, type=click.Path(readable=False))
@json_option
@_era_option
@switch_options
@config_option
def inspect(target: str | None, command: list[str], as_json: bool, **choices: Any) -> None:
    """Show what any server advertises."""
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
    return print_table(
        ((name, compact(value)) for name, value in facts["extensions"].items()), ("EXTENSION", "DESCRIPTOR")
    )


@click.command(cls=TargetCommand, epilog=f"{_TARGET} JSON holds the params; - reads them from stdin.")
@click.argument("words", nargs=-1, metavar="TARGET METHOD [JSON]")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
@_era_option
@switch_options
@config_option
def call(words: tuple[str, ...], command: list[str], **choices: Any) -> None:
    """Send one request to any server, and print its result as JSON."""
    rest = words if command else words[1:]
    if len(rest) not in (1, 2):
        raise click.UsageError("Write: mcp-ext call TARGET METHOD [JSON], or mcp-ext call METHOD [JSON] -- COMMAND...")
    params = _params(rest[1] if len(rest) == 2 else "{}")
    from mcp_ext_core.cli.talking import request, talk

    result = talk(command or words[0], lambda client: request(client, rest[0], params), **choices)
    print_json(result)
    if rest[0] == "tools/call" and result.get("isError"):
        raise SystemExit(1)


def _target(target: str | None, command: list[str]) -> str | list[str]:
    if bool(target) == bool(command):
        raise click.UsageError(f"Name one target. {_TARGET}")
    return target or command


def _params(text: str) -> dict[str, Any]:
    example = """'{"name": "Ada"}'"""
    try:
        params = json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The params are not JSON: {error}. Quote them for the shell, as in {example}") from None
    if not isinstance(params, dict):
        raise click.UsageError(f"The params must be a JSON object, as in {example}")
    return params
