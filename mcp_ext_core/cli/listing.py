"""`list` and `show`."""

from typing import Any

import click

from mcp_ext_core.cli.output import as_text, print_json, print_table, print_text, stray_output_to_stderr
from mcp_ext_core.cli.parameters import config_option, id_argument, json_option, switch_options
from mcp_ext_core.registry.entry import as_listed


@click.command("list")
@json_option
@switch_options
@config_option
def list_extensions(as_json: bool, enable: list[str], disable: list[str], config: str | None) -> None:
    """List the installed extensions, and whether each is on."""
    from mcp_ext_core.registry.selection import discover

    entries = discover(config, enable=enable, disable=disable)
    if as_json:
        return print_json([as_listed(entry) for entry in entries])
    from mcp_ext_core.registry.environment import describe_environment

    if entries:
        rows = ((entry.id, entry.status, entry.distribution, entry.version) for entry in entries)
        print_table(rows, header=("ID", "STATUS", "DISTRIBUTION", "VERSION"))
        print_text()
    for entry in entries:
        if entry.reason and not (entry.bundled and entry.status == "disabled"):
            print_text(f"{entry} {entry.reason}\n")
    installed = [entry.distribution for entry in entries if entry.distribution and not entry.bundled]
    environment, install_command = describe_environment(installed)
    if any(entry.bundled and entry.status == "disabled" for entry in entries):
        print_text("Bundled extensions are off until named: mcp-ext enable ID")
    print_text(f"Environment: {environment}")
    print_text(
        f"{'To add an extension' if installed else 'You have installed no extensions. To add one'}: {install_command}"
    )
    return None


@click.command()
@id_argument
@json_option
@switch_options
@config_option
def show(typed: str, as_json: bool, enable: list[str], disable: list[str], config: str | None) -> None:
    """Describe an extension: its status, order, options and methods."""
    from mcp_ext_core.cli.describing import describe_extension

    with stray_output_to_stderr():
        facts = describe_extension(typed, config, enable, disable)
    if as_json:
        print_json(facts)
    else:
        _print_facts(dict(facts))
    if facts["status"] not in ("enabled", "disabled"):
        raise SystemExit(1)


def _print_facts(facts: dict[str, Any]) -> None:
    tables = {name: facts.pop(name, None) for name in ("options", "methods")}
    if order := facts.get("order"):
        place = order.index(facts["id"])
        sides = {"inside": order[:place], "outside": order[place + 1 :]}
        neighbours = [f"{side} {', '.join(others)}" for side, others in sides.items() if others]
        facts["order"] = "; ".join([f"{place + 1} of {len(order)}", *neighbours])
    print_table((name.replace("_", " ").capitalize(), _text(it)) for name, it in facts.items() if it or it == {})
    for name, rows in tables.items():
        if rows:
            print_text()
            columns = [column for column in rows[0] if not column.endswith("_schema")]
            header = [name[:-1].upper(), *(column.upper() for column in columns[1:])]
            print_table(([row[column] for column in columns] for row in rows), header)
    if facts["status"] == "disabled":
        print_text(f"\nTo load it and see its options and methods, add: --with {facts['id']}")


def _text(fact: Any) -> str:
    return ", ".join(fact) if isinstance(fact, list) else as_text(fact)
