"""`mcp-ext tasks`. What a command needs is imported when it runs, so that help is quick."""

import json
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, get_args

import click

from mcp_ext_plugins.tasks.task import Stage

Value = TypeVar("Value")

_config_option = click.option(
    "--config", type=click.Path(), metavar="FILE", help="The config file. Default: $MCP_EXT_CONFIG, or none."
)


def _store_options(function: Callable[..., None]) -> Callable[..., None]:
    text = "Default: the config file's store, or else the default stores of all targets."
    return _config_option(click.option("--store", metavar="FILE|URL", help=text)(function))


def _run(work: Coroutine[Any, Any, Value]) -> Value:
    import asyncio

    return asyncio.run(work)


@click.group()
def tasks() -> None:
    """Look at tasks, cancel them, or help to run them."""


@tasks.command("list")
@click.option("--status", type=click.Choice(get_args(Stage)), help="Only tasks in this state.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="The most tasks to print.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_store_options
def list_tasks(status: Stage | None, limit: int, as_json: bool, store: str | None, config: str | None) -> None:
    """List tasks, newest first."""
    from mcp_ext_plugins.tasks import operating

    found = _run(operating.newest(operating.places(store, config), status, limit + 1))
    if as_json:
        click.echo(json.dumps(found[:limit], indent=2))
    elif found:
        columns = ("taskId", "status", "createdAt", "tool", "statusMessage")
        rows = [[_plain(task.get(column, "")) for column in columns] for task in found[:limit]]
        rows.insert(0, ["ID", "STATUS", "CREATED", "TOOL", "MESSAGE"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    else:
        click.echo("No tasks.", err=True)
    if len(found) > limit:
        click.echo("There are more: raise --limit.", err=True)


def _plain(text: str) -> str:
    """Clients and tools wrote it, and a terminal would obey some of it."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text[:100])


@tasks.command()
@click.argument("task_id", metavar="ID")
@_store_options
def show(task_id: str, store: str | None, config: str | None) -> None:
    """Print a task as JSON, with its result."""
    from mcp_ext_plugins.tasks import operating

    click.echo(json.dumps(_run(operating.show(operating.places(store, config), task_id)), indent=2))


@tasks.command()
@click.argument("task_id", metavar="ID")
@_store_options
def cancel(task_id: str, store: str | None, config: str | None) -> None:
    """Ask a task to stop, whoever made it."""
    from mcp_ext_plugins.tasks import operating

    click.echo(_run(operating.cancel(operating.places(store, config), task_id)))


class _TakesCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.params["is_command"] = "--" in args
        return super().parse_args(ctx, args)


@tasks.command(
    cls=_TakesCommand, epilog="TARGET is that of the replicas: file.py[:name], module:name, a URL, or -- COMMAND..."
)
@click.argument("words", nargs=-1, metavar="TARGET")
@click.option("--with", "enable", multiple=True, metavar="ID", help="Turn an extension on, as the replicas do.")
@click.option("--without", "disable", multiple=True, metavar="ID", help="Turn an extension off, as the replicas do.")
@_config_option
def worker(words: tuple[str, ...], is_command: bool, **choices: Any) -> None:
    """Run queued tasks from the config file's store, and serve no clients."""
    from mcp_ext_plugins.tasks import operating

    if len(words) > 1 and not is_command:
        raise click.UsageError("Name one target, or write the server's command after --.")
    _run(operating.work(list(words) if is_command else next(iter(words), None), **choices))
