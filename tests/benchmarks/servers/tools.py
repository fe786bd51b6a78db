"""The tool code that every server in the comparison runs."""

import asyncio
import os
import sys

from data import FEW, LARGE_LINES, LINE, MANY

FEATURES = os.environ.get("BENCHMARK_FEATURE", "").split()


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def add_sync(a: int, b: int) -> int:
    return a + b


async def large():  # With a return type, the text would be sent twice: as structured content too.
    return LINE * LARGE_LINES


async def length(text: str) -> int:
    return len(text)


async def stack() -> str:
    loop = type(asyncio.get_running_loop()).__module__.partition(".")[0]
    parsers = [name for name in ("httptools", "h11") if f"uvicorn.protocols.http.{name}_impl" in sys.modules]
    return " and ".join([f"the {loop} event loop", *parsers])


TOOLS = [add, add_sync, large, length, stack]


def spare_names(taken):
    """Names for copies of `add`, which bring a server with `taken` tools to its full number."""
    return [f"add_{number}" for number in range(taken, MANY if "many-tools" in FEATURES else FEW)]
