"""A variant with its backend: what happens to one request on its way there and back."""

import logging
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND
from mcp_types.methods import INPUT_REQUIRED_METHODS

from mcp_ext_core import CallNext, Context, RoutedBackend
from mcp_ext_plugins.variants import tokens
from mcp_ext_plugins.variants.errors import RESOURCE_NOT_FOUND, says_unknown_tool, unknown
from mcp_ext_plugins.variants.protocol import META_KEY
from mcp_ext_plugins.variants.variant import Variant, matches

logger = logging.getLogger("mcp_ext.variants")
_active: ContextVar[str | None] = ContextVar("mcp_ext_variant", default=None)


def active_variant() -> str | None:
    """The ID of the variant that the current request is for, in a server that runs in the host's process."""
    return _active.get()


class Face:
    def __init__(self, variant: Variant, backend: RoutedBackend) -> None:
        self.id = variant.id
        self.variant = variant
        self.backend = backend
        self.is_view = variant.target is None
        self._edits_tools = bool(variant.tools is not None or variant.hide_tools or variant.descriptions)
        self._has_checked_names = False

    def unbind(self, ctx: Context, offered: Collection[str]) -> Context:
        """Give the backend the request as it would be without variants."""
        params = ctx.params or {}
        if params.get("cursor") is not None and ctx.method.endswith("/list"):
            ctx = replace(ctx, params={**params, "cursor": tokens.unbind_cursor(params["cursor"], self.id, offered)})
        elif params.get("requestState") is not None and ctx.method in INPUT_REQUIRED_METHODS:
            rest = dict(params)
            state = tokens.unbind_state(rest.pop("requestState"), self.id)
            ctx = replace(ctx, params=rest if state is None else {**rest, "requestState": state})
        if self.backend.is_remote and ctx.meta and META_KEY in ctx.meta:  # It must refuse an ID that is not its own.
            ctx = ctx.with_meta({META_KEY: None})
        return ctx

    async def answer(self, ctx: Context, call_next: CallNext) -> dict[str, Any]:
        """Results are edited in place, which spares them a second validation."""
        method = ctx.method
        tool = (ctx.params or {})["name"] if method == "tools/call" else None
        if self._edits_tools and tool is not None and not self.variant.has_tool(tool):
            raise unknown("tool", tool)
        token = _active.set(self.id)
        try:
            result = await (call_next(ctx) if self.is_view else self.backend.answer(ctx))
        finally:
            _active.reset(token)
        if tool is not None and result.get("isError") and says_unknown_tool(result, tool):
            raise unknown("tool", tool)
        if result.get("resultType") == "input_required" and method in INPUT_REQUIRED_METHODS:
            result["requestState"] = tokens.bind(self.id, result.get("requestState"))
        if "ttlMs" in result and "cacheScope" in result:  # No client's cache is keyed by variant.
            result.update(ttlMs=0, cacheScope="private")
        if method.endswith("/list") and isinstance(result.get("nextCursor"), str):
            result["nextCursor"] = tokens.bind(self.id, result["nextCursor"])
        if self._edits_tools and method == "tools/list":
            self._edit_tools(result, is_first_page=(ctx.params or {}).get("cursor") is None)
        return result

    async def has_resource(self, ctx: Context, uri: str) -> bool:
        """Reading costs more than listing, but it alone finds what is unlisted or comes from a template."""
        token = _active.set(self.id)
        try:
            if not await self._lists_resource(ctx, uri):
                await self.backend.ask(ctx, "resources/read", {"uri": uri})
        except MCPError as error:
            return error.code not in (INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND)
        finally:
            _active.reset(token)
        return True

    async def _lists_resource(self, ctx: Context, uri: str) -> bool:
        try:
            page = await self.backend.ask(ctx, "resources/list")
        except MCPError:
            return False
        return any(resource.get("uri") == uri for resource in page.get("resources", ()))

    def _edit_tools(self, page: dict[str, Any], is_first_page: bool) -> None:
        variant = self.variant
        if is_first_page and page.get("nextCursor") is None and not self._has_checked_names:
            self._has_checked_names = True
            for name in [*(variant.tools or ()), *variant.hide_tools, *variant.descriptions]:
                if not any(matches(tool["name"], [name]) for tool in page["tools"]):
                    logger.warning("The variant %r names the tool %r, which its server does not list", self.id, name)
        page["tools"] = [
            tool | {"description": variant.descriptions[tool["name"]]} if tool["name"] in variant.descriptions else tool
            for tool in page["tools"]
            if variant.has_tool(tool["name"])
        ]
