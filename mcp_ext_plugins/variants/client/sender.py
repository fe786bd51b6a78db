"""The way of one connection's requests to their variants."""

import warnings
from collections import deque
from datetime import timedelta
from functools import partial
from typing import Any

from mcp import ClientSession, MCPError
from mcp.client import MCPMessage, SendNext
from mcp_types import INVALID_PARAMS

from mcp_ext_plugins.variants.client.schemas import Schemas
from mcp_ext_plugins.variants.client.selector import VariantError, VariantSelector, VariantWarning
from mcp_ext_plugins.variants.client.subscriptions import SUBSCRIBE, UNSUBSCRIBE, Subscriptions
from mcp_ext_plugins.variants.lists import LISTS, ListCache
from mcp_ext_plugins.variants.protocol import INVALID_VARIANT, META_KEY

_REMEMBERED_CURSORS = 256
_UNKNOWN_DEFAULT = ""
"""Stands for the variant that answers once the server's list has changed."""


class Sender:
    def __init__(self, session: ClientSession, selected: str | None, fall_back: bool, cache_lists: timedelta) -> None:
        self.selector = VariantSelector(session, selected)
        self._fall_back = fall_back
        self._seconds_fresh = cache_lists.total_seconds()
        self._lists = ListCache()
        self._schemas = Schemas(session)
        self._subscriptions = Subscriptions(session)
        self._cursors: deque[tuple[str, object]] = deque(maxlen=_REMEMBERED_CURSORS)

    def on_list_changed(self, notification: MCPMessage) -> None:
        """One that names no variant may be about any."""
        named = notification.meta.get(META_KEY)
        variant_id = named if isinstance(named, str) else None
        self._lists.forget(variant_id, notification.method)
        if notification.method == LISTS["tools/list"]:
            self._schemas.expire(variant_id)
        elif notification.method == LISTS["resources/list"]:
            self._subscriptions.renew(variant_id)

    async def send(self, message: MCPMessage, call_next: SendNext) -> dict[str, Any]:
        if (replayed := self._schemas.replay(message)) is not None:
            return replayed
        if chosen := message.meta.get(META_KEY) or self.selector.selected:
            self.selector.check(chosen)
        if (variant_id := chosen or self.selector.current) is None:
            return await call_next(message)
        if message.method in (SUBSCRIBE, UNSUBSCRIBE):
            return await self._subscriptions.change(variant_id, message, call_next)
        if not chosen:
            return await self._send_to(variant_id, message, call_next)
        try:
            return await self._send_to(chosen, message.with_meta({META_KEY: chosen}), call_next)
        except MCPError as error:
            is_bound = message.params.get("cursor") is not None or message.params.get("requestState") is not None
            if (error.code, error.message) != (INVALID_PARAMS, INVALID_VARIANT) or is_bound or not self._fall_back:
                raise
        warnings.warn(f"The server has withdrawn the variant {chosen!r}. Its default answers", VariantWarning, 2)
        return await self._send_to(_UNKNOWN_DEFAULT, message.with_meta({META_KEY: None}), call_next)

    async def _send_to(self, variant_id: str, message: MCPMessage, call_next: SendNext) -> dict[str, Any]:
        if message.method == "tools/call":  # Its headers come from the input schema.
            await self._schemas.fetch(variant_id, message.params.get("name"))
            await self._schemas.load(variant_id)
        result = await (self._list(variant_id, message, call_next) if message.method in LISTS else call_next(message))
        if "ttlMs" in result and "cacheScope" in result:  # The SDK's cache is not keyed by variant.
            result = result | {"ttlMs": 0}
        if message.method == "tools/list":
            self._schemas.note(variant_id, result, is_first=message.params.get("cursor") is None)
        elif message.method in ("tools/call", "tasks/get"):  # Its result is checked against the output schema.
            await self._schemas.load(variant_id)
        return result

    async def _list(self, variant_id: str, message: MCPMessage, call_next: SendNext) -> dict[str, Any]:
        if variant_id == _UNKNOWN_DEFAULT:
            return await call_next(message)
        cursor = message.params.get("cursor")
        if (owners := [owner for owner, given in self._cursors if given == cursor]) and variant_id not in owners:
            raise VariantError(f"The cursor is from the variant {owners[-1]!r}. List {variant_id!r} from its start")
        fetch = partial(call_next, message)
        page = await self._lists.page(variant_id, message.method, cursor, fetch, lambda _: self._seconds_fresh)
        if page.get("nextCursor") is not None:
            self._cursors.append((variant_id, page["nextCursor"]))
        return page
