"""A session's subscriptions, each in the one variant where it was made."""

import asyncio
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from mcp import ClientSession
from mcp.client import MCPMessage, SendNext
from mcp_types import EmptyResult, Request

from mcp_ext_plugins.variants.protocol import META_KEY, logger

SUBSCRIBE, UNSUBSCRIBE = "resources/subscribe", "resources/unsubscribe"

_is_ours = ContextVar("mcp_ext_variants_own_request", default=False)


class Subscriptions:
    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._variants: dict[str, str] = {}
        """By URI. One whose resource has gone stays, to be renewed if that comes back."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._doubtful: set[str] = set()
        self._renewal: asyncio.Task[None] | None = None

    async def change(self, current: str, message: MCPMessage, call_next: SendNext) -> dict[str, Any]:
        """Send a request to subscribe or unsubscribe, for which the variant `current` is selected."""
        if _is_ours.get():
            return await call_next(message)
        async with self._turn(uri := str(message.params.get("uri"))):
            held = self._variants.get(uri)
            if message.method == UNSUBSCRIBE:
                variant_id = message.meta.get(META_KEY) or held or current
                if variant_id == held:
                    del self._variants[uri]
                return await call_next(message.with_meta({META_KEY: variant_id}))
            if held and held != current:  # The proposal wants the old one ended first.
                await self._try(UNSUBSCRIBE, uri, held)
            try:
                result = await call_next(message.with_meta({META_KEY: current}))
            except BaseException:
                self._doubt({uri} if held and held != current else set())
                raise
            self._variants[uri] = current
            return result

    def renew(self, variant_id: str | None) -> None:
        """Subscribe again in a variant, or in all. Its server may have dropped a subscription with its resource."""
        self._doubt({uri for uri, held in self._variants.items() if variant_id in (None, held)})

    def _doubt(self, uris: set[str]) -> None:
        self._doubtful |= uris
        if uris and (self._renewal is None or self._renewal.done()):
            self._renewal = asyncio.create_task(self._subscribe_again())

    async def _subscribe_again(self) -> None:
        while self._doubtful:
            async with self._turn(uri := self._doubtful.pop()):
                if held := self._variants.get(uri):
                    await self._try(SUBSCRIBE, uri, held)

    def _turn(self, uri: str) -> asyncio.Lock:
        """Or a renewal could overtake the request that ends its subscription."""
        return self._turns.setdefault(uri, asyncio.Lock())

    async def _try(self, method: str, uri: str, variant_id: str) -> None:
        token = _is_ours.set(True)
        try:
            params = {"uri": uri, "_meta": {META_KEY: variant_id}}
            await self._session.send_request(Request[dict[str, Any], str](method=method, params=params), EmptyResult)
        except Exception as error:  # The resource may be gone, or the whole connection.
            logger.info("%s failed for %r in the variant %r: %r", method, uri, variant_id, error)
        finally:
            _is_ours.reset(token)
