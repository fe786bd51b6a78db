"""Tools that note each run in the working directory, where it outlives the process."""

import os
import time
from pathlib import Path

import anyio
from mcp.server import MCPServer

server = MCPServer("notes", log_level="ERROR")


def note(label):
    with Path("notes").open("a") as notes:
        notes.write(f"{label}\n")


@server.tool()
async def work(label: str, seconds: float = 0, until: str = ".") -> str:
    """`until` names a file to wait for."""
    note(label)
    await anyio.sleep(seconds)
    while not await anyio.Path(until).exists():  # noqa: ASYNC110
        await anyio.sleep(0.02)
    return label


server.add_tool(work, name="repeatable")
server.add_tool(work, name="adopted")


@server.tool()
def stuck(label: str) -> None:
    note(label)
    time.sleep(600)


@server.tool()
async def crash(label: str) -> None:
    note(label)
    os._exit(1)
