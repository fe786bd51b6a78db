"""Serving one client over stdin and stdout."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp_types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    JSONRPCError,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)

from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.errors import HostError
from mcp_ext_core.settings import Limits
from mcp_ext_core.transports import descriptors, wire
from mcp_ext_core.transports.eras import serve_stream
from mcp_ext_core.transports.lines import LineReader, LineTooLongError, LineWriter
from mcp_ext_core.transports.process import CANCEL_GRACE, POLL_INTERVAL, drain, first_of

_BATCH = 32
"""How many lines are read before their handlers get a turn."""
_READ_AHEAD = 9
"""The first request, and the eight messages before it that the SDK keeps."""


@asynccontextmanager
async def stdio_client(limits: Limits) -> AsyncIterator["StdioClient"]:
    client = StdioClient(limits)
    async with descriptors.connected(client.reader, client.writer, limits.drain.total_seconds()):
        try:
            yield client
        except HostError as error:
            client.refuse_first_request(str(error))  # Many clients show this, and few show our stderr.
            raise


async def serve_stdio(client: "StdioClient", limits: Limits, server: HostedServer, stop: asyncio.Event) -> None:
    """Serve until stdin ends, stdout closes or `stop` is set. Running requests then get `limits.drain` to finish."""

    async def serve() -> None:
        await serve_stream(server, client, await client.first_request())

    serving = asyncio.create_task(serve())
    serving.add_done_callback(lambda _: stop.set())
    await first_of(stop, client.hung_up, client.writer.closed)
    client.draining = True
    await drain(lambda: client.is_busy or server.notifications_running > 0, limits)
    client.end()
    # A sync tool cannot be interrupted, and must not keep the process alive.
    await asyncio.wait([serving], timeout=CANCEL_GRACE)
    if serving.done():
        serving.result()


class StdioClient(wire.MessageStream):
    def __init__(self, limits: Limits) -> None:
        self.reader = LineReader(limits.message_size)
        self.writer = LineWriter()
        self.hung_up = asyncio.Event()
        self.draining = False
        self._limits = limits
        self._ended = False
        self._read_ahead: deque[SessionMessage] = deque(maxlen=_READ_AHEAD)
        self._first_request: JSONRPCRequest | None = None
        self._peeking = asyncio.Lock()
        self._lines_read = 0
        self._running = 0
        self._listening: set[RequestId | None] = set()
        self._asked: set[RequestId | None] = set()

    @property
    def is_busy(self) -> bool:
        return self._running > len(self._listening)  # A subscription never finishes by itself.

    def end(self) -> None:
        self._ended = True
        self.reader.close()
        self.writer.has_room.set()

    async def first_request(self) -> JSONRPCRequest | None:
        """Wait for it, and leave it to be received."""
        async with self._peeking:  # Each upstream asks.
            while self._first_request is None and (item := await self._read()):
                self._read_ahead.append(item)
                if isinstance(item.message, JSONRPCRequest):
                    self._first_request = item.message
        return self._first_request

    def refuse_first_request(self, reason: str) -> None:
        if self._read_ahead and self._first_request:
            self._refuse(wire.error_reply(self._first_request.id, INTERNAL_ERROR, reason))

    async def receive(self) -> SessionMessage:
        if self._read_ahead:
            return self._read_ahead.popleft()
        return await self._read() or await self._after_end_of_input()

    async def _read(self) -> SessionMessage | None:
        while True:
            self._lines_read += 1
            if not self._lines_read % _BATCH:
                await asyncio.sleep(0)
            if not self.writer.has_room.is_set():  # A client that does not read gets no more work done.
                await self.writer.has_room.wait()
            try:
                if (line := await self.reader.read()) is None:
                    return None
                message = wire.decode(line)
            except LineTooLongError:
                self._refuse(wire.too_large(self._limits.message_size))
                continue
            except wire.MalformedError as error:
                self._refuse(error.reply)
                continue
            if not isinstance(message, JSONRPCRequest):
                if not isinstance(message, JSONRPCNotification):
                    self._asked.discard(message.id)
                return SessionMessage(message)
            if self.draining:
                self._refuse(wire.error_reply(message.id, CONNECTION_CLOSED, "The server is shutting down"))
            elif self._running >= self._limits.requests_in_flight:
                self._refuse(wire.too_many(message.id, self._limits.requests_in_flight))
            else:
                return self._admit(message)

    def _admit(self, request: JSONRPCRequest) -> SessionMessage:
        self._running += 1
        if request.method == "subscriptions/listen":
            self._listening.add(request.id)
        return SessionMessage(request, ServerMessageMetadata(on_request_unanswered=partial(self._settle, request.id)))

    async def _settle(self, request_id: RequestId | None) -> None:
        self._running -= 1
        self._listening.discard(request_id)

    def _refuse(self, reply: JSONRPCError) -> None:
        self.writer.write(wire.encode(reply))

    async def _after_end_of_input(self) -> SessionMessage:
        """The dispatcher cancels what is running when its input ends, so that waits for the drain."""
        self.hung_up.set()
        while not self._ended:
            if self._asked:  # Nobody is left to answer.
                return SessionMessage(wire.error_reply(self._asked.pop(), CONNECTION_CLOSED, "Connection closed"))
            await asyncio.sleep(POLL_INTERVAL)
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage, /) -> None:
        message = item.message
        self.writer.write(wire.encode(message))
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            if self._running == 1:  # No other answer can join it.
                self.writer.flush()
            return await self._settle(message.id)
        if isinstance(message, JSONRPCRequest):
            self._asked.add(message.id)
        await asyncio.sleep(0)  # Let it out now, in case the handler goes on without yielding.
        await self.writer.has_room.wait()
        return None
