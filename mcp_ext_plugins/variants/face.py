"""A variant with its backend: what happens to one request on its way there and back."""

from collections.abc import Collection
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from mcp import MCPError
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp_types import CLIENT_CAPABILITIES_META_KEY
from mcp_types.methods import INPUT_REQUIRED_METHODS

from mcp_ext_core import CallNext, Context, RoutedBackend
from mcp_ext_plugins.variants import tokens
from mcp_ext_plugins.variants.errors import UNRESOLVED, says_unknown_tool, unknown
from mcp_ext_plugins.variants.lists import LISTS, ListCache
from mcp_ext_plugins.variants.protocol import META_KEY, logger
from mcp_ext_plugins.variants.variant import Variant, matches

_active: ContextVar[str | None] = ContextVar("mcp_ext_variant", default=None)


def active_variant() -> str | None:
    """The ID of the variant that the current request is for, in a server that runs in the host's process."""
    return _active.get()


class Face:
    def __init__(self, variant: Variant, backend: RoutedBackend, lists: ListCache) -> None:
        self.id = variant.id
        self.variant = variant
        self.backend = backend
        self.uses_main = variant.target is None
        self.is_scoped = bool(variant.scopes)
        self._lists = lists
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
        if self._edits_tools and ctx.method == "tools/call" and not self.variant.has_tool(_tool_of(ctx)):
            raise unknown("tool", _tool_of(ctx), self.id)
        answer = call_next if self.uses_main else self.backend.answer
        token = _active.set(self.id)
        try:
            result = await (self._list(ctx, answer) if ctx.method in LISTS else answer(ctx))
        finally:
            _active.reset(token)
        if result.get("isError") and ctx.method == "tools/call" and says_unknown_tool(result, _tool_of(ctx)):
            raise unknown("tool", _tool_of(ctx), self.id)
        if result.get("resultType") == "input_required" and ctx.method in INPUT_REQUIRED_METHODS:
            result["requestState"] = tokens.bind(self.id, result.get("requestState"))
        if "ttlMs" in result and "cacheScope" in result:  # No client's cache is keyed by variant.
            result.update(ttlMs=0, cacheScope="private")
        if "nextCursor" in result and ctx.method.endswith("/list") and isinstance(result["nextCursor"], str):
            result["nextCursor"] = tokens.bind(self.id, result["nextCursor"])
        return result

    async def _list(self, ctx: Context, answer: CallNext) -> dict[str, Any]:
        token, declared = get_access_token(), ctx.meta and ctx.meta.get(CLIENT_CAPABILITIES_META_KEY)
        cursor = (ctx.params or {}).get("cursor")
        asked = self.id, cursor, ctx.protocol_version, declared, token and token.token
        page = await self._lists.page(self.backend, ctx.method, asked, partial(answer, ctx), _seconds_shareable)
        if self._edits_tools and ctx.method == "tools/list":
            self._edit_tools(page, is_first_page=cursor is None)
        return page

    def forget_lists(self, notification: str | None = None) -> None:
        """Also those of the backend's other variants."""
        self._lists.forget(self.backend, notification)

    async def missing_resource(self, ctx: Context, uris: Collection[str]) -> str | None:
        """The first that the variant lacks. Reading costs more than listing, but it alone finds what is unlisted."""
        token = _active.set(self.id)
        try:
            listed = set()
            with suppress(MCPError):
                page = await self.backend.ask(ctx, "resources/list") if uris else {}
                listed = {resource.get("uri") for resource in page.get("resources", ())}
            for uri in uris:
                if uri not in listed and not await self._can_resolve(ctx, uri):
                    return uri
            return None
        finally:
            _active.reset(token)

    async def _can_resolve(self, ctx: Context, uri: str) -> bool:
        try:
            await self.backend.ask(ctx, "resources/read", {"uri": uri})
        except MCPError as error:
            return error.code not in UNRESOLVED
        return True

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


def _tool_of(call: Context) -> str:
    return str((call.params or {})["name"])


def _seconds_shareable(page: dict[str, Any]) -> float:
    """A private list may depend on credentials that we do not know for such, as in a header of the backend's own."""
    ttl = page.get("ttlMs")
    return ttl / 1000 if page.get("cacheScope") == "public" and isinstance(ttl, int) else 0
