"""Going through a server's list, page by page."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR

_MAX_PAGES = 1000


async def pages(ask: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]) -> AsyncIterator[dict[str, Any]]:
    """`ask` sends the list request with the params that it is given."""
    params: dict[str, Any] = {}
    for _ in range(_MAX_PAGES):
        yield (page := await ask(params))
        if page.get("nextCursor") is None:
            return
        params = {"cursor": page["nextCursor"]}
    raise MCPError(INTERNAL_ERROR, f"The server's list has over {_MAX_PAGES} pages")
