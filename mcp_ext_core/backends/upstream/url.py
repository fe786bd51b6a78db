"""The channel to a URL: the SDK's Streamable HTTP client."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import anyio
import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, StreamableHTTPTransport, streamable_http_client
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import INTERNAL_ERROR, JSONRPCError, JSONRPCMessage, JSONRPCRequest, RequestId

from mcp_ext_core.backends.upstream.channel import EndedError, Received, SessionGoneError
from mcp_ext_core.backends.upstream.http_client import Hook, TooLargeError, http_client
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.errors import describe
from mcp_ext_core.log import logger
from mcp_ext_core.transports import wire

# The SDK marks these two of its own errors by nothing but their words.
_STAND_IN = "Server returned an error response"
_EVENT_TOO_LARGE = "SSE stream failed: Server-sent event exceeded"


@dataclass
class _Post:
    request_id: RequestId | None = None
    response: httpx2.Response | None = None


_posting: ContextVar[_Post] = ContextVar("mcp_ext_upstream_post")
"""The SDK reads each response in the context that sent its request, which ties what comes back to that request."""


@asynccontextmanager
async def http_streams(
    upstream: Upstream, limit: int, *, keep_open: bool, on_response: Hook | None
) -> AsyncIterator[Any]:
    """For the SDK's `Client`."""
    async with (
        http_client(upstream, limit, httpx2.create_ssl_context(), on_response) as client,
        streamable_http_client(
            _parsed(upstream), http_client=client, max_sse_event_size=limit, keep_open_on_network_error=keep_open
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def open_url(upstream: Upstream, limit: int, tls: ssl.SSLContext) -> AsyncIterator["Url"]:
    queues: Any = _Queues()
    transport = StreamableHTTPTransport(_parsed(upstream), max_sse_event_size=limit, keep_open_on_network_error=True)
    async with http_client(upstream, limit, tls, _note_response) as client, anyio.create_task_group() as tasks:
        listen: Any = partial(tasks.start_soon, transport.handle_get_stream, client, queues)

        async def write() -> None:
            await transport.post_writer(client, queues, queues, queues, listen, tasks)
            await queues.inbox.put(None)  # It returns only after a fault, which it has logged.

        tasks.start_soon(write)
        channel = Url(queues, limit)
        try:
            yield channel
            await asyncio.sleep(0)  # For the last cancellations.
        finally:
            if not channel.is_spent:
                await transport.terminate_session(client)
            tasks.cancel_scope.cancel()


def _parsed(upstream: Upstream) -> str:
    """httpx2 would parse a string for each request. OAuth needs it as it was written."""
    assert upstream.url is not None
    return upstream.url if upstream.auth else cast(str, httpx2.URL(upstream.url))


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _posting.get(_Post()).response = response  # An auth flow can post outside any message.


class _Queues(wire.MessageStream):
    """In place of the streams that the SDK gives its transport, which take many turns of the loop for a message."""

    last_context = None

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[SessionMessage] = asyncio.Queue()
        self.inbox: asyncio.Queue[tuple[SessionMessage, _Post] | None] = asyncio.Queue(1)

    async def receive(self) -> SessionMessage:
        item = await self.outbox.get()
        _posting.set(_Post(item.message.id if isinstance(item.message, JSONRPCRequest) else None))
        return item

    async def send(self, item: SessionMessage | Exception, /) -> None:
        if isinstance(item, SessionMessage):  # The SDK has logged what it could not read.
            await self.inbox.put((item, _posting.get()))


class Url:
    def __init__(self, queues: _Queues, limit: int) -> None:
        self._queues = queues
        self._limit = limit
        self._has_answered = False
        self.is_spent = False
        self.has_room = asyncio.Event()
        self.has_room.set()  # Each request has a connection of its own.
        self.last_output = ""

    def send(self, message: JSONRPCMessage, headers: Mapping[str, str]) -> None:
        self._queues.outbox.put_nowait(SessionMessage(message, ClientMessageMetadata(headers=dict(headers))))

    async def receive(self) -> Received:
        if (arrival := await self._queues.inbox.get()) is None:
            raise EndedError("closed the connection")
        item, post = arrival
        if isinstance(message := item.message, JSONRPCError):
            message = self._explained(message, post.response, item.metadata)
        else:
            self._has_answered = True
        return Received(message, post.request_id)

    def _explained(self, answer: JSONRPCError, response: httpx2.Response | None, failure: Any) -> JSONRPCError:
        """The upstream's own errors stay. The SDK's stand-ins name no cause, and some read as our own disconnect."""
        if cause := getattr(failure, "cause", None):
            self.last_output = describe(cause)
            # The text of other causes is for the log alone, since it can hold an address.
            problem = str(cause) if isinstance(cause, TooLargeError) else type(cause).__name__
        elif response is not None and response.is_error:
            self.last_output = problem = f"HTTP {response.status_code} {response.reason_phrase}"
            if _has_lost_session(response, answer):
                self.is_spent = True
                return SessionGoneError(jsonrpc="2.0", id=answer.id, error=answer.error)
            if response.status_code in (401, 403):
                problem += ". Check the credentials that the host is configured to send"
            elif answer.error.message != _STAND_IN:
                return answer
        elif failure is not None:
            self.last_output = problem = answer.error.message
        elif answer.error.message.startswith(_EVENT_TOO_LARGE):
            self.last_output = problem = str(TooLargeError(self._limit))
        else:
            return answer
        if self._has_answered:  # Until then, whoever is greeting it reports.
            logger.warning("A request to the upstream failed: %s", self.last_output)
        return wire.error_reply(answer.id, INTERNAL_ERROR, f"The request to the upstream failed: {problem}")


def _has_lost_session(response: httpx2.Response, answer: JSONRPCError) -> bool:
    """The specification asks for 404, but many servers say 400."""
    says_so = response.status_code == 404 or (response.status_code == 400 and "session" in answer.error.message.lower())
    return says_so and MCP_SESSION_ID in response.request.headers
