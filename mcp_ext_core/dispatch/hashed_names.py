"""FastMCP also answers to a hash of an app's tool, which would take a call past every guard that goes by name.

An upstream or a variant may be such a server too. So the name is looked up where all of them tell it: in the list.
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp.server import HandlerResult
from mcp_types import INVALID_PARAMS

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.chain import Link
from mcp_ext_core.dispatch.paging import pages
from mcp_ext_core.extension.context import Context
from mcp_ext_core.extension.decorators import EVERY_METHOD, OnTools

_HASHED = re.compile("(?:__)?([0-9a-f]{12})_")
"""Up to 4.1, FastMCP writes no underscores in front."""


def may_go_by_name(link: Link) -> bool:
    """Apps and authorization intercept the tools that their options name, which may be none."""
    if isinstance(link.interceptor, OnTools):
        return bool(link.interceptor.names)
    return link.method in ("tools/call", EVERY_METHOD)


def hash_in(call: Context) -> str | None:
    name = (call.params or {}).get("name")
    return match[1] if isinstance(name, str) and (match := _HASHED.match(name)) else None


async def by_listed_name(call: Context, answer: Callable[[Context], Awaitable[HandlerResult]]) -> Context:
    """The call under the name that its caller is shown. `answer` gets a `tools/list` as that caller would send it."""
    params, wanted = call.params or {}, hash_in(call)
    meta = {"_meta": params["_meta"]} if "_meta" in params else {}

    async def ask(cursor: dict[str, Any]) -> dict[str, Any]:
        return sdk.dump_result(await answer(replace(call, method="tools/list", params=meta | cursor)))

    hashes = {tool["name"]: _hash_of(tool) async for page in pages(ask) for tool in page["tools"]}
    if params["name"] in hashes:  # It only looks hashed.
        return call
    names = [name for name, its_hash in hashes.items() if its_hash == wanted]
    if len(names) != 1:
        raise MCPError(INVALID_PARAMS, f"Unknown tool: {params['name']}. Call a tool by the name that is listed for it")
    return replace(call, params={**params, "name": names[0]})


def _hash_of(tool: dict[str, Any]) -> str | None:
    match tool:
        case {"_meta": {"fastmcp": {"tool_hash": str(its_hash)}}}:
            return its_hash
    return None
