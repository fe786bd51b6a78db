"""What is kept for one client, and the way back to it."""

import asyncio
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from mcp import MCPError
from mcp.client import MCPMessage, SendNext
from mcp_types import LoggingLevel

from mcp_ext_core import Context
from mcp_ext_plugins.variants.background import Background
from mcp_ext_plugins.variants.catalog import Offer
from mcp_ext_plugins.variants.errors import unknown
from mcp_ext_plugins.variants.face import Face
from mcp_ext_plugins.variants.protocol import META_KEY
from mcp_ext_plugins.variants.subscription import Subscription

_SEVERITY = {level: number for number, level in enumerate(get_args(LoggingLevel))}


class Visit:
    """A session. Where there are none, a single request; or many that neither subscribe nor set a log level."""

    def __init__(self, offer: Offer, background: Background, *, is_session: bool) -> None:
        self.offer = offer
        self.is_session = is_session
        self.log_level = "debug"
        self.joined: dict[Face, asyncio.Task[None]] = {}
        """The variants that the session has used, each with its backend's greeting."""
        self.greeted: set[Face] = set()
        """Those whose greeting is over."""
        self._background = background
        self._subscriptions: dict[str, dict[Face, Subscription]] = {}

    async def join(self, ctx: Context, face: Face) -> None:
        """Tell a backend of the session when it is first used, so that an unused upstream need not be started."""
        if (greeting := self.joined.get(face)) is None:
            shared = next((task for other, task in self.joined.items() if other.backend is face.backend), None)
            greeting = self.joined[face] = shared or self._background.start(self._greet(ctx, face))
        await asyncio.wait([greeting])
        self.greeted.add(face)

    async def _greet(self, ctx: Context, face: Face) -> None:
        if "logging" in face.backend.capabilities(ctx.protocol_version):
            with suppress(MCPError):  # A backend may keep one level for all, so it sends everything and we filter.
                await face.backend.ask(ctx, "logging/setLevel", {"level": "debug"})
        if not face.uses_main:
            self._background.start(face.backend.ask(ctx, "notifications/initialized"))

    async def subscribe(self, ctx: Context, face: Face, uris: Collection[str]) -> None:
        if (missing := await face.missing_resource(ctx, uris)) is not None:
            raise unknown("resource", missing, face.id)
        for uri in uris:
            self._subscriptions.setdefault(uri, {}).setdefault(face, Subscription(ctx, face, uri, self._background))

    def unsubscribe(self, face: Face, uri: str) -> None:
        if subscription := self._subscriptions.get(uri, {}).pop(face, None):
            subscription.end()
            if not self._subscriptions[uri]:
                del self._subscriptions[uri]

    def subscribers(self, uri: str) -> list[Face]:
        return list(self._subscriptions.get(uri, ()))

    async def send(self, face: Face, message: MCPMessage, send: SendNext) -> dict[str, Any]:
        """Outgoing middleware for what the backend of `face` sends, during a request or after it."""
        if not message.is_notification:
            return await send(message)
        faces = [face]
        if message.method == "notifications/message":
            if _SEVERITY.get(str(message.params.get("level")), 0) < _SEVERITY[self.log_level]:
                return {}
        elif message.method == "notifications/resources/updated" and (self.is_session or self._subscriptions):
            faces = []
            for subscription in self._covering(str(message.params.get("uri")), face).values():
                subscription.offer(message, send)
        elif message.method == "notifications/subscriptions/acknowledged":
            face.forget_lists()  # A listener that lists next must learn of the changes that nobody heard.
        elif message.method.endswith("/list_changed"):
            face.forget_lists(message.method)
            faces += [other for other in self.joined if other.backend is face.backend and other is not face]
        for affected in faces:
            await send(message.with_meta({META_KEY: affected.id}))
        return {}

    def _covering(self, uri: str, sender: Face) -> Mapping[Face, Subscription]:
        """An update may name a part of the resource that was subscribed to."""
        found = (item for whole in _wholes_of(uri) for item in self._subscriptions.get(whole, {}).items())
        return {face: subscription for face, subscription in found if face.backend is sender.backend}


def _wholes_of(uri: str) -> Iterator[str]:
    """Each URI that it is a part of, and at last itself."""
    for separator in re.finditer("[/?#]", uri):
        yield uri[: separator.start()]
        if separator[0] == "/":
            yield uri[: separator.end()]
    yield uri
