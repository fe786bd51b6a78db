"""aiohttp's connections as a transport for httpx2, whose own cost far more for each request."""

import asyncio
import io
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress

import aiohttp
import anyio
import httpx2
import yarl
from aiohttp.http import HttpProcessingError

_LONGEST_HEADER = 100 * 1024
_BUFFER = 2**20
_LINGER = 0.25
"""How long to wait for the end of a response that its reader has left."""


class Connections(httpx2.AsyncBaseTransport):
    """Redirects, cookies, credentials and decompression stay with httpx2."""

    def __init__(self, tls: ssl.SSLContext, *, connect_timeout: float, keepalive: float) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=keepalive, use_dns_cache=False),
            timeout=aiohttp.ClientTimeout(connect=connect_timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            read_bufsize=_BUFFER,
            max_field_size=_LONGEST_HEADER,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        body = await request.aread()
        try:
            response = await self._session.request(
                request.method,
                yarl.URL(str(request.url), encoded=True).with_user(None),  # httpx2 has made that a header.
                headers=request.headers.multi_items(),
                data=io.BytesIO(body) if len(body) > _BUFFER else body or None,  # aiohttp warns of large bytes.
                allow_redirects=False,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _translated(error) from None
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk, _ in self._response.content.iter_chunks():
                yield chunk
        except aiohttp.ClientError as error:
            raise _translated(error) from None
        except asyncio.CancelledError:
            self._response.close()  # Hanging up is how a 2026-07-28 request is cancelled.
            raise

    async def aclose(self) -> None:
        """The SDK leaves an event stream at its answer. Only one that has ended leaves its connection for reuse."""
        response = self._response
        try:
            if not response.closed:
                with anyio.move_on_after(_LINGER), suppress(aiohttp.ClientError):
                    await response.content.wait_eof()
        finally:
            response.release()


def _translated(error: Exception) -> httpx2.TransportError:
    """In the words of its cause, since aiohttp's own can quote the URL, and so a key."""
    if isinstance(error, TimeoutError):
        return httpx2.ConnectTimeout("The connection timed out")
    cause = error.__cause__ or error
    words = cause.message if isinstance(cause, HttpProcessingError) else str(cause)
    if isinstance(error, aiohttp.ClientConnectorError):
        return httpx2.ConnectError(words)
    return httpx2.ReadError(words) if isinstance(error, OSError) else httpx2.RemoteProtocolError(words)
