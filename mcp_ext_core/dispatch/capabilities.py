"""Advertising the active extensions beside what the target advertises, in both eras."""

from collections.abc import Collection, Sequence
from typing import Any

from mcp_ext_core.dispatch.chain import Link
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.extension.context import CallNext, Context
from mcp_ext_core.log import logger


def advertising(active: Sequence[Parts], added: Collection[str]) -> list[Link]:
    """`added` are the core capabilities, such as `tools`, that the extensions' contributions need."""

    async def advertise(ctx: Context, call_next: CallNext) -> dict[str, Any]:
        result = await call_next(ctx)
        capabilities: dict[str, Any] = {name: {} for name in added} | result.get("capabilities", {})
        extensions = dict(capabilities.get("extensions") or {})
        for parts in active:
            try:
                extensions[parts.entry.id] = parts.descriptor(ctx) | extensions.get(parts.entry.id, {})
            except Exception:
                logger.exception("%s has no valid descriptor for this client, so it is not advertised", parts.entry)
        result["capabilities"] = capabilities | {"extensions": extensions}
        if "cacheScope" in result and any(parts.varies_by_client for parts in active):
            result |= {"cacheScope": "private", "ttlMs": 0}
        return result

    return [Link("initialize", advertise), Link("server/discover", advertise)] if active else []
