"""The channel to a URL: the SDK's Streamable HTTP client."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import JSONRPCMessage, JSONRPCRequest, RequestId

from mcp_ext_core.backends.upstream.channel import EndedError, Received
from mcp_ext_core.backends.upstream.options import Upstream

_CONNECT_TIMEOUT = 30.0

_sending: ContextVar[RequestId | None] = ContextVar("mcp_ext_upstream_request", default=None)
"""The SDK reads each response in the context that sent its request, which ties what comes back to that request."""


@asynccontextmanager
async def http_streams(
    upstream: Upstream, limit: int, *, keep_open: bool, on_response: Any = None
) -> AsyncIterator[Any]:
    """Only the configured headers and credentials are sent: nothing of our own client's request is."""
    assert upstream.url is not None
    async with (
        httpx2.AsyncClient(
            headers=upstream.headers,
            auth=upstream.auth,
            timeout=httpx2.Timeout(_CONNECT_TIMEOUT, read=None),  # A tool may be silent for as long as it likes.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=2),
            event_hooks={"response": [on_response]} if on_response else None,
        ) as client,
        streamable_http_client(
            upstream.url, http_client=client, max_sse_event_size=limit, keep_open_on_network_error=keep_open
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def open_url(upstream: Upstream, limit: int) -> AsyncIterator["Url"]:
    url = Url()
    streams = http_streams(upstream, limit, keep_open=True, on_response=url.note_response)
    async with streams as (url.incoming, outgoing), anyio.create_task_group() as tasks:
        tasks.start_soon(url.feed, outgoing)
        yield url
        await asyncio.sleep(0)  # For the last cancellations.
        tasks.cancel_scope.cancel()


class Url:
    incoming: Any

    def __init__(self) -> None:
        self.is_spent = False
        self.last_output = ""
        self._outbox: asyncio.Queue[SessionMessage] = asyncio.Queue()

    def send(self, message: JSONRPCMessage, headers: Mapping[str, str]) -> None:
        self._outbox.put_nowait(SessionMessage(message, ClientMessageMetadata(headers=dict(headers))))

    async def writable(self) -> None:
        pass  # Each request has a connection of its own.

    async def feed(self, outgoing: Any) -> None:
        while True:
            item = await self._outbox.get()
            _sending.set(item.message.id if isinstance(item.message, JSONRPCRequest) else None)
            await outgoing.send(item)

    async def note_response(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            self.last_output = f"HTTP {response.status_code} {response.reason_phrase}"
            # The specification asks for 404 when a session is gone, but many servers say 400.
            self.is_spent |= response.status_code in (400, 404) and MCP_SESSION_ID in response.request.headers

    async def receive(self) -> Received:
        async for item in self.incoming:
            if isinstance(item, SessionMessage):
                if cause := getattr(item.metadata, "cause", None):  # The request failed on the way.
                    self.is_spent = True
                    self.last_output = f"{type(cause).__name__}: {cause}"
                return Received(item.message, self.incoming.last_context.get(_sending))
        raise EndedError("closed the connection")
