"""The HTTP client for a URL."""

import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from urllib.request import getproxies

import httpx2
import msgspec

from mcp_ext_core import sdk
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.errors import describe

_CONNECT_TIMEOUT = 30.0
_KEEPALIVE = 2.0
"""Less than servers allow: a call that crosses the closing of its connection fails, and is not repeated."""

_is_sending = ContextVar("mcp_ext_is_sending", default=False)

Hook = Callable[[httpx2.Response], Awaitable[None]]


def http_client(upstream: Upstream, limit: int, tls: ssl.SSLContext, on_response: Hook | None) -> httpx2.AsyncClient:
    """Only the configured headers and credentials are sent: nothing of our own client's request is."""
    hooks: list[Hook] = [partial(_limit_body, limit), *([on_response] if on_response else [])]
    logging.getLogger("httpx2").addFilter(_is_not_ours)
    return _Client(headers=upstream.headers, auth=upstream.auth, event_hooks={"response": hooks}, **_route(tls))


class _Client(httpx2.AsyncClient):
    def build_request(self, method: str, url: httpx2.URL | str, **given: Any) -> httpx2.Request:
        """The SDK's posts need little of what httpx2 merges and checks for each, and `json` is slow on long text."""
        if given.keys() != {"json", "headers", "extensions"}:
            return super().build_request(method, url, **given)
        url, body = httpx2.URL(url), msgspec.json.encode(given["json"])
        own = {name.lower(): value for name, value in given["headers"].items()}
        headers = {"host": url.netloc.decode(), **dict(self.headers.items()), **own, "content-length": str(len(body))}
        stream, extensions = httpx2.ByteStream(body), given["extensions"]
        request = httpx2.Request(
            method, url, headers=headers, cookies=self.cookies, stream=stream, extensions=extensions
        )
        request.read()
        return request

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """httpx2 would log the URL, and so a key in it, at the level that any `MCPServer` in this process turns on."""
        previous = _is_sending.set(True)
        try:
            return await super().send(request, **options)
        except httpx2.RequestError as error:
            # For any other error, the SDK logs a traceback and lets a call whose answer was lost wait for ever.
            if request.extensions.get("mcp.message_kind", "request") != "request":
                raise sdk.PerRequestError(describe(error)) from None
            raise
        finally:
            _is_sending.reset(previous)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _is_sending.get()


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
