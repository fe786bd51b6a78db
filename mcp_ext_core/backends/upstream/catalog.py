"""What we must know of an upstream's tools to call them: their headers, their output and their need of a task."""

from contextlib import suppress
from typing import Any

from mcp import MCPError

from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.dispatch.paging import pages


def note_tools(link: Link, page: dict[str, Any]) -> None:
    tools = page.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and isinstance(tool.get("name"), str):
            link.tools[tool["name"]] = tool


async def list_tools(link: Link) -> None:
    link.finish_handshake()
    with suppress(MCPError):  # The call itself will meet, and report, whatever is wrong.
        async for page in pages(lambda params: link.request("tools/list", params or None)):
            note_tools(link, page)
