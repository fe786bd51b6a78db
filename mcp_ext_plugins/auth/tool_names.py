"""Checking the names in `tool_scopes`: a misspelt one would leave its tool open to every token."""

import difflib
import logging
from collections.abc import Collection
from typing import Any

from mcp import MCPError
from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY
from mcp_types.version import LATEST_MODERN_VERSION

from mcp_ext_core import Extension, HostError

logger = logging.getLogger("mcp_ext.auth")


def require_known(named: Collection[str], known: Collection[str]) -> None:
    for name in named:
        if name not in known:
            guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, n=1))
            raise HostError(
                f"tool_scopes names the tool {name!r}, which the server does not list.{guess} "
                "If it appears later, or only to some callers, set check_tools = false"
            )


async def require_listed(named: Collection[str], extension: Extension) -> None:
    """For a server whose tools only a request can tell, such as an upstream."""
    meta = {PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION, CLIENT_CAPABILITIES_META_KEY: {}}
    known: set[str] = set()
    params: dict[str, Any] = {"_meta": meta}
    while True:
        try:
            page = await extension.host.call("tools/list", params, _ignore)
        except MCPError as error:  # A guard may refuse a request that has no caller.
            return logger.warning("The names in tool_scopes are unchecked, since tools/list failed: %s", error.message)
        known.update(tool["name"] for tool in page["tools"])
        if page.get("nextCursor") is None:
            return require_known(named, known)
        params = {"_meta": meta, "cursor": page["nextCursor"]}


async def _ignore(method: str, params: object) -> None:
    pass
