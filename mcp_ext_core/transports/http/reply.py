"""The response to one HTTP request: a single body if the answer is all, else a stream of events."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from mcp_types import INVALID_REQUEST, JSONRPCError, JSONRPCMessage, JSONRPCNotification
from starlette.types import Receive, Send

from mcp_ext_core.transports import wire

Headers = Sequence[tuple[bytes, bytes]]

_JSON = [(b"content-type", b"application/json")]
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]
_EVENT = b"event: message\r\ndata: %b\r\n\r\n"
_LARGE = 2**19
"""Clients bound the size of an event, the SDK's at 1 MiB, and are slow to parse a large one."""
_PING = b": ping\r\n\r\n"
_PING_INTERVAL = 15.0
_WATCH_AFTER = 0.05
"""Most requests are over sooner, and so never pay for the task that watches for a disconnect."""


class RefusedError(Exception):
    """An HTTP error status, with a JSON-RPC error as its body."""

    def __init__(self, status: int, reply: JSONRPCError, allow: str | None = None) -> None:
        self.status = status
        self.reply = reply
        self.headers = [*_JSON, (b"allow", allow.encode())] if allow else _JSON

    @classmethod
    def because(cls, status: int, reason: str, allow: str | None = None) -> Self:
        return cls(status, wire.error_reply(None, INVALID_REQUEST, reason), allow)


async def respond(send: Send, status: int, body: bytes = b"", headers: Headers = _JSON) -> None:
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
    await send({"type": "http.response.body", "body": body})


class Reply:
    """Use it as a context manager for as long as the response is open. Any task may write to it."""

    def __init__(
        self, receive: Receive, send: Send, on_disconnect: Callable[[], object], headers: Headers = ()
    ) -> None:
        self._receive = receive
        self._send = send
        self._on_disconnect = on_disconnect
        self._headers = headers
        self._turn: asyncio.Lock | None = None
        self._streaming = False
        self._open = True

    def __enter__(self) -> Self:
        self._watching: asyncio.Handle | asyncio.Task[None]
        self._watching = asyncio.get_running_loop().call_later(_WATCH_AFTER, self._start_watching)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._open = False
        self._watching.cancel()

    def _start_watching(self) -> None:
        self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_INTERVAL):
                    while (await self._receive())["type"] != "http.disconnect":
                        pass
                self._open = False
                self._on_disconnect()
                return
            await self.ping()  # Or a proxy would take the silence for a dead connection.

    async def ping(self) -> None:
        await self._stream(_PING)

    async def event(self, message: JSONRPCMessage) -> None:
        await self._stream(_EVENT % wire.encode(message))
        await asyncio.sleep(0)  # Let it out now, in case the handler goes on without yielding.

    async def notify(self, method: str, params: Mapping[str, Any] | None) -> None:
        fields = {} if params is None else {"params": dict(params)}
        await self.event(JSONRPCNotification(jsonrpc="2.0", method=method, **fields))

    async def finish(self, answer: JSONRPCMessage | None, status: int = 200, *, as_event: bool = False) -> None:
        body = b"" if answer is None else wire.encode(answer)
        if self._streaming or answer is None:
            await self._stream(body and _EVENT % body, last=True)
        elif self._open:
            self._open = False
            as_event = as_event and len(body) < _LARGE
            kind = _EVENT_STREAM if as_event else _JSON
            with suppress(OSError):
                await respond(self._send, status, _EVENT % body if as_event else body, [*kind, *self._headers])

    async def _stream(self, chunk: bytes, *, last: bool = False) -> None:
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            if not self._open:
                return
            self._open = not last
            with suppress(OSError):  # How some ASGI servers say that the client has gone.
                if not self._streaming:
                    self._streaming = True
                    headers = [*_EVENT_STREAM, *self._headers]
                    await self._send({"type": "http.response.start", "status": 200, "headers": headers})
                await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})
