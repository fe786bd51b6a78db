"""What we must know of an upstream's tools to call them: their headers, their output and their need of a task."""

from contextlib import suppress
from typing import Any

from mcp import MCPError

from mcp_ext_core.backends.upstream.link import Link

_MAX_PAGES = 1000


def note_tools(link: Link, page: dict[str, Any]) -> None:
    tools = page.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and isinstance(tool.get("name"), str):
            link.tools[tool["name"]] = tool


async def list_tools(link: Link) -> None:
    link.finish_handshake()
    params = None
    with suppress(MCPError):  # The call itself will meet, and report, whatever is wrong.
        for _ in range(_MAX_PAGES):
            note_tools(link, page := await link.request("tools/list", params))
            if page.get("nextCursor") is None:
                return
            params = {"cursor": page["nextCursor"]}
