"""A client's subscription to one resource of one variant."""

import asyncio
from contextvars import copy_context

from mcp.client import MCPMessage, SendNext

from mcp_ext_core import Context
from mcp_ext_plugins.variants.background import Background
from mcp_ext_plugins.variants.face import Face
from mcp_ext_plugins.variants.protocol import META_KEY


class Subscription:
    """Passes an update on only while the variant has the resource.

    That is checked in the background, because an upstream cannot answer while it waits for its update to be sent.
    """

    def __init__(self, ctx: Context, face: Face, uri: str, background: Background) -> None:
        self.face = face
        self.uri = uri
        self._ctx = ctx
        self._background = background
        self._credentials = copy_context()  # An update may be sent from another client's request.
        self._pending: dict[object, tuple[MCPMessage, SendNext]] = {}
        self._delivery: asyncio.Task[None] | None = None
        self._is_gone = False

    def offer(self, update: MCPMessage, send: SendNext) -> None:
        self._pending[update.params.get("uri")] = update, send
        if self._delivery is None or self._delivery.done():
            self._delivery = self._background.start(self._deliver(), self._credentials.copy())

    def end(self) -> None:
        if self._delivery:
            self._delivery.cancel()

    async def _deliver(self) -> None:
        while self._pending:
            updates, self._pending = self._pending, {}
            was_gone = self._is_gone
            self._is_gone = await self.face.missing_resource(self._ctx, [self.uri]) is not None
            if not self._is_gone:
                for update, send in updates.values():
                    await send(update.with_meta({META_KEY: self.face.id}))
            elif not was_gone and self._ctx.method == "resources/subscribe":  # A listener gets only what it asked for.
                await self._ctx.session.send_resource_list_changed()
