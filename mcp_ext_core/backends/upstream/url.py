"""The channel to a URL: the SDK's Streamable HTTP client."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.request import getproxies

import anyio
import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp_types import INTERNAL_ERROR, JSONRPCError, JSONRPCMessage, JSONRPCRequest, RequestId

from mcp_ext_core.backends.upstream.channel import EndedError, Received, SessionGoneError
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.errors import describe
from mcp_ext_core.log import logger
from mcp_ext_core.transports import wire

_CONNECT_TIMEOUT = 30.0
_KEEPALIVE = 2.0
"""Less than servers allow: a call that crosses the closing of its connection fails, and is not repeated."""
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
    upstream: Upstream, limit: int, *, keep_open: bool, on_response: Any = None, tls: ssl.SSLContext | None = None
) -> AsyncIterator[Any]:
    """Only the configured headers and credentials are sent: nothing of our own client's request is."""
    assert upstream.url is not None
    hooks = [partial(_limit_body, limit), *([on_response] if on_response else [])]
    route = _route(tls or httpx2.create_ssl_context())
    async with (
        httpx2.AsyncClient(
            headers=upstream.headers, auth=upstream.auth, event_hooks={"response": hooks}, **route
        ) as client,
        streamable_http_client(
            upstream.url, http_client=client, max_sse_event_size=limit, keep_open_on_network_error=keep_open
        ) as streams,
    ):
        yield streams


def _route(tls: ssl.SSLContext) -> dict[str, Any]:
    """Only httpx2's own transport follows the proxy settings. Neither limits how long a tool may be silent."""
    if getproxies().keys().isdisjoint({"http", "https", "all"}):
        from mcp_ext_core.backends.upstream.connections import Connections

        return {"transport": Connections(tls, connect_timeout=_CONNECT_TIMEOUT, keepalive=_KEEPALIVE)}
    return {
        "verify": tls,
        "timeout": httpx2.Timeout(_CONNECT_TIMEOUT, read=None),
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_KEEPALIVE),
    }


@asynccontextmanager
async def open_url(upstream: Upstream, limit: int, tls: ssl.SSLContext) -> AsyncIterator["Url"]:
    url = Url(limit)
    streams = http_streams(upstream, limit, keep_open=True, on_response=url.note_response, tls=tls)
    async with streams as (url.incoming, outgoing), anyio.create_task_group() as tasks:
        tasks.start_soon(url.feed, outgoing)
        yield url
        await asyncio.sleep(0)  # For the last cancellations.
        tasks.cancel_scope.cancel()


class Url:
    incoming: Any

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._has_answered = False
        self.is_spent = False
        self.has_room = asyncio.Event()
        self.has_room.set()  # Each request has a connection of its own.
        self.last_output = ""
        self._outbox: asyncio.Queue[SessionMessage] = asyncio.Queue()

    def send(self, message: JSONRPCMessage, headers: Mapping[str, str]) -> None:
        self._outbox.put_nowait(SessionMessage(message, ClientMessageMetadata(headers=dict(headers))))

    async def feed(self, outgoing: Any) -> None:
        while True:
            item = await self._outbox.get()
            _posting.set(_Post(item.message.id if isinstance(item.message, JSONRPCRequest) else None))
            await outgoing.send(item)

    async def note_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            _posting.get().response = response

    async def receive(self) -> Received:
        async for item in self.incoming:
            if isinstance(item, SessionMessage):
                post, message = self.incoming.last_context[_posting], item.message
                if isinstance(message, JSONRPCError):
                    message = self._explained(message, post.response, item.metadata)
                else:
                    self._has_answered = True
                return Received(message, post.request_id)
        raise EndedError("closed the connection")

    def _explained(self, answer: JSONRPCError, response: httpx2.Response | None, failure: Any) -> JSONRPCError:
        """The upstream's own errors stay. The SDK's stand-ins name no cause, and some read as our own disconnect."""
        if cause := getattr(failure, "cause", None):
            self.last_output = describe(cause)
            # The text of other causes is for the log alone, since it can hold an address.
            problem = str(cause) if isinstance(cause, _TooLargeError) else type(cause).__name__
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
            self.last_output = problem = str(_TooLargeError(self._limit))
        else:
            return answer
        if self._has_answered:  # Until then, whoever is greeting it reports.
            logger.warning("A request to the upstream failed: %s", self.last_output)
        return wire.error_reply(answer.id, INTERNAL_ERROR, f"The request to the upstream failed: {problem}")


def _has_lost_session(response: httpx2.Response, answer: JSONRPCError) -> bool:
    """The specification asks for 404, but many servers say 400."""
    says_so = response.status_code == 404 or (response.status_code == 400 and "session" in answer.error.message.lower())
    return says_so and MCP_SESSION_ID in response.request.headers


class _TooLargeError(httpx2.RequestError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it sent more than {limit} bytes at once (limits.message_size)")


async def _limit_body(limit: int, response: httpx2.Response) -> None:
    """The SDK limits only events."""
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        response.stream = _LimitedBody(response, limit)


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, limit: int) -> None:
        self._body: Any = response.stream
        self._chunks: Any = self._body
        self._limit = limit
        if encoding := response.headers.pop("content-encoding", None):  # It is the decoded size that counts.
            self._chunks = httpx2.Response(200, headers={"content-encoding": encoding}, stream=self._body).aiter_bytes()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._chunks:
            if (size := size + len(chunk)) > self._limit:
                raise _TooLargeError(self._limit)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
