"""One HTTP session, as a stream pair for the SDK's dispatcher."""

import asyncio
import contextvars
import secrets
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import anyio
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, REQUEST_CANCELLED
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp_types import CONNECTION_CLOSED, JSONRPCError, JSONRPCMessage, JSONRPCRequest, JSONRPCResponse, RequestId
from starlette.requests import Request
from starlette.types import Send

from mcp_ext_core.transports import wire
from mcp_ext_core.transports.http.reply import RefusedError, Reply

_BACKLOG = 100


class _Running(NamedTuple):
    reply: Reply
    answer: asyncio.Future[JSONRPCMessage | None]
    """None if the client has gone. In this era that cancels nothing."""


class Session(wire.MessageStream):
    def __init__(self, owner: object, idle_timeout: float, on_idle: Callable[["Session"], None]) -> None:
        self.id = secrets.token_hex(16)
        self.owner = owner
        self.headers = [(MCP_SESSION_ID_HEADER.encode(), self.id.encode())]
        self.running: dict[RequestId | None, _Running] = {}
        self.last_context: contextvars.Context | None = None
        """The dispatcher runs each handler in this, so that it sees its own request's credentials."""
        self._inbox: asyncio.Queue[tuple[SessionMessage, contextvars.Context] | None] = asyncio.Queue()
        self._standalone: _Running | None = None
        self._backlog: deque[JSONRPCMessage] = deque(maxlen=_BACKLOG)
        """What was sent outside any request while the client had no GET stream open."""
        self._loop = asyncio.get_running_loop()
        self._idle_timeout = idle_timeout
        self._on_idle = on_idle
        self._last_used = time.monotonic()
        self._idle_check = self._loop.call_later(idle_timeout, self._check_idle)

    def deliver(self, message: JSONRPCMessage, metadata: ServerMessageMetadata) -> None:
        self._last_used = time.monotonic()
        self._inbox.put_nowait((SessionMessage(message, metadata), contextvars.copy_context()))

    async def answer(self, request: Request, call: JSONRPCRequest, send: Send) -> JSONRPCMessage | None:
        self.running[call.id] = running = self._open_reply(request, send)
        unanswered = partial(self._answer_cancelled, call.id)
        self.deliver(call, ServerMessageMetadata(request_context=request, on_request_unanswered=unanswered))
        with running.reply:
            answer = await running.answer
            await running.reply.finish(answer, as_event=True)
        return answer

    async def listen(self, request: Request, send: Send) -> None:
        if self._standalone:
            raise RefusedError.because(409, "Conflict: Only one SSE stream is allowed per session")
        self._standalone = standalone = self._open_reply(request, send)
        try:
            with standalone.reply:
                await standalone.reply.ping()
                while self._backlog:
                    await standalone.reply.event(self._backlog.popleft())
                await standalone.answer
                await standalone.reply.finish(None)
        finally:
            self._standalone = None
            self._last_used = time.monotonic()

    def end(self) -> None:
        self._idle_check.cancel()
        self._inbox.put_nowait(None)
        for request_id in list(self.running):
            self._settle(wire.error_reply(request_id, CONNECTION_CLOSED, "Connection closed"))
        if self._standalone:
            _resolve(self._standalone.answer, None)

    async def receive(self) -> SessionMessage:
        if (item := await self._inbox.get()) is None:
            raise anyio.EndOfStream
        message, self.last_context = item
        return message

    async def send(self, item: SessionMessage, /) -> None:
        message, metadata = item.message, item.metadata
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            self._settle(message)
        elif isinstance(metadata, ServerMessageMetadata) and (running := self.running.get(metadata.related_request_id)):
            await running.reply.event(message)
        elif self._standalone and not self._backlog:
            await self._standalone.reply.event(message)
        else:
            wire.encode(message)  # Raises now, in the sender, if it is not JSON.
            self._backlog.append(message)

    def _open_reply(self, request: Request, send: Send) -> _Running:
        answer: asyncio.Future[JSONRPCMessage | None] = self._loop.create_future()
        return _Running(Reply(request.receive, send, partial(_resolve, answer, None), self.headers), answer)

    def _settle(self, answer: JSONRPCResponse | JSONRPCError) -> None:
        self._last_used = time.monotonic()
        if running := self.running.pop(answer.id, None):
            _resolve(running.answer, answer)

    async def _answer_cancelled(self, request_id: RequestId) -> None:
        self._settle(wire.error_reply(request_id, REQUEST_CANCELLED, "Request cancelled"))

    def _check_idle(self) -> None:
        connected = self._standalone or any(not running.answer.done() for running in self.running.values())
        remaining = self._idle_timeout - (0 if connected else time.monotonic() - self._last_used)
        if remaining > 0:
            self._idle_check = self._loop.call_later(remaining, self._check_idle)
        else:
            self._on_idle(self)


def _resolve(future: asyncio.Future[JSONRPCMessage | None], answer: JSONRPCMessage | None) -> None:
    if not future.done():
        future.set_result(answer)
