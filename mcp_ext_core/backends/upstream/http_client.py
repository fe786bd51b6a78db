"""The HTTP client for a URL."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any
from urllib.request import getproxies

import httpx2

from mcp_ext_core.backends.upstream.options import Upstream

_CONNECT_TIMEOUT = 30.0
_KEEPALIVE = 2.0
"""Less than servers allow: a call that crosses the closing of its connection fails, and is not repeated."""

Hook = Callable[[httpx2.Response], Awaitable[None]]


def http_client(upstream: Upstream, limit: int, tls: ssl.SSLContext, on_response: Hook | None) -> httpx2.AsyncClient:
    """Only the configured headers and credentials are sent: nothing of our own client's request is."""
    hooks: list[Hook] = [partial(_limit_body, limit), *([on_response] if on_response else [])]
    return httpx2.AsyncClient(
        headers=upstream.headers, auth=upstream.auth, event_hooks={"response": hooks}, **_route(tls)
    )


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


class TooLargeError(httpx2.RequestError):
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
                raise TooLargeError(self._limit)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
