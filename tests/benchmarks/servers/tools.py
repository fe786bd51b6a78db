"""The tool code that every server in the comparison runs."""

import asyncio
import sys

from data import LARGE_LINES, LINE


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def add_sync(a: int, b: int) -> int:
    return a + b


async def large():  # With a return type, the text would be sent twice: as structured content too.
    return LINE * LARGE_LINES


async def stack() -> str:
    loop = type(asyncio.get_running_loop()).__module__.partition(".")[0]
    parsers = [name for name in ("httptools", "h11") if f"uvicorn.protocols.http.{name}_impl" in sys.modules]
    return " and ".join([f"the {loop} event loop", *parsers])


TOOLS = [add, add_sync, large, stack]
