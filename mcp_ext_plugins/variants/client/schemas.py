"""Keeping the tool schemas of the SDK's client in step with the variant in use.

It remembers them by tool name alone, so it would check one variant's result against another's schema.
"""

from contextlib import suppress
from typing import Any

from mcp import ClientSession, MCPError
from mcp.client import MCPMessage
from mcp_types import PaginatedRequestParams

from mcp_ext_plugins.variants.protocol import META_KEY

_REPLAY = "mcp-ext/replay"
"""Marks a listing that is answered from memory, and never sent."""
_MAX_PAGES = 100


class Schemas:
    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._tools: dict[str, dict[str, Any]] = {}
        self._fresh: dict[str, set[object]] = {}
        """The names that were listed since their variant's last change. A running call still needs the others."""
        self._loaded: str | None = None
        """The variant whose tools, and no other's, the session holds."""

    def note(self, variant_id: str, page: dict[str, Any], is_first: bool) -> None:
        """The session is about to take this page in."""
        tools = {tool["name"]: tool for tool in page.get("tools", ())}
        if is_first and page.get("nextCursor") is None:
            self._tools[variant_id], self._fresh[variant_id] = {}, set()
        self._tools.setdefault(variant_id, {}).update(tools)
        self._fresh.setdefault(variant_id, set()).update(tools)
        self._loaded = None

    def expire(self, variant_id: str | None) -> None:
        """None stands for every variant."""
        self._fresh = {other: names for other, names in self._fresh.items() if variant_id not in (None, other)}

    def replay(self, message: MCPMessage) -> dict[str, Any] | None:
        if _REPLAY not in message.meta:
            return None
        tools = list(self._tools.get(message.meta[_REPLAY], {}).values())
        return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": tools}

    async def fetch(self, variant_id: str, tool: object) -> None:
        meta: Any = {META_KEY: variant_id}
        cursor = None
        with suppress(MCPError):  # The call itself will meet, and report, whatever is wrong.
            for _ in range(_MAX_PAGES):
                if tool in self._fresh.get(variant_id, ()):
                    return
                page = await self._session.list_tools(params=PaginatedRequestParams(cursor=cursor, _meta=meta))
                if (cursor := page.next_cursor) is None:
                    return

    async def load(self, variant_id: str) -> None:
        """Does not yield to other tasks, so a call in another variant cannot come between this and its use."""
        if self._loaded != variant_id:
            meta: Any = {_REPLAY: variant_id}
            await self._session.list_tools(params=PaginatedRequestParams(_meta=meta))
            self._loaded = variant_id
