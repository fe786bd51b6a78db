"""Data for stdout: tables and JSON. What a plugin or a server wrote stays text."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from mcp_ext_core.errors import printable

_COLOURS = {"enabled": "green", "invalid": "red", "conflict": "red", "incompatible": "red", "failed": "red"}


@contextmanager
def stray_output_to_stderr() -> Iterator[None]:
    """The descriptor too, which child processes and C libraries write to."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def print_table(rows: Iterable[Sequence[str | None]], header: Sequence[str] = ()) -> None:
    cells = [
        [printable(" ".join((cell or "").split())) for cell in row] for row in ([header] if header else []) + [*rows]
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        is_header = bool(header) and number == 0
        padded = (cell.ljust(width) for cell, width in zip(row, [*widths[:-1], 0], strict=True))
        styled = (
            click.style(cell, _COLOURS.get(cell.strip()), bold=is_header or None) if cell else "" for cell in padded
        )
        _echo("  ".join(styled))


def print_text(text: str = "", *, err: bool = False) -> None:
    _echo(printable(text), err=err)


def _echo(text: str, *, err: bool = False) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), err=err)
