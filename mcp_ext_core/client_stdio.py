"""The client's transport to a command: the channel that upstreams use, in the shape that the SDK's client takes."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from mcp.shared.message import SessionMessage
from mcp_types import INTERNAL_ERROR, JSONRPCError, JSONRPCNotification, JSONRPCRequest, RequestId

from mcp_ext_core.backends.upstream.channel import EndedError, LostAnswerError
from mcp_ext_core.backends.upstream.command import Command, open_command
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.transports import wire


@asynccontextmanager
async def command_streams(
    upstream: Upstream, environment: Mapping[str, str], limit: int
) -> AsyncIterator[tuple[wire.MessageStream, wire.MessageStream]]:
    stack = AsyncExitStack()
    stream = _Stream(await stack.enter_async_context(open_command(upstream, environment, limit)))
    try:
        yield stream, stream
    finally:
        with anyio.CancelScope(shield=True):  # A cancelled caller must leave no process behind.
            await stack.aclose()


class _Stream(wire.MessageStream):
    def __init__(self, command: Command) -> None:
        self._command = command
        self._unanswered: set[RequestId | None] = set()
        self._failed: list[JSONRPCError] = []

    async def send(self, item: SessionMessage, /) -> None:
        await self._command.has_room.wait()
        self._command.send(message := item.message, {})
        if isinstance(message, JSONRPCRequest):
            self._unanswered.add(message.id)
        elif isinstance(message, JSONRPCNotification) and message.method == "notifications/cancelled":
            self._unanswered.discard((message.params or {}).get("requestId"))

    async def receive(self) -> SessionMessage:
        while not self._failed:
            try:
                message = (await self._command.receive()).message
            except EndedError:
                raise anyio.EndOfStream from None
            except LostAnswerError as error:  # Nobody knows whose answer it was, and none may wait for ever.
                self._failed = [
                    wire.error_reply(id_, INTERNAL_ERROR, f"The server {error}") for id_ in self._unanswered
                ]
                self._unanswered.clear()
            else:
                if not isinstance(message, JSONRPCRequest | JSONRPCNotification):
                    self._unanswered.discard(message.id)
                return SessionMessage(message)
        return SessionMessage(self._failed.pop())
