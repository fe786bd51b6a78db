"""Uvicorn's HTTP protocol, with a limit on headers, and one system call for a small response and not two."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mcp_ext_core.transports.writes import JoinedWrites

_MAX_HEADERS = 64 * 1024
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class JoinedWritesProtocol(HttpToolsProtocol):
    _gathered = 0
    """Bytes since the parser last handed on a whole head or some body. By itself it would gather without end."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = JoinedWrites(transport)  # type: ignore[assignment]

    def data_received(self, data: Any) -> None:  # Which buffer types come depends on the version of uvicorn.
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > _MAX_HEADERS and not self.transport.is_closing():
            self.transport.write(_TOO_LARGE)
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._gathered = 0
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if len(self.tasks) == 1:  # No other response is on its way, so waiting would gain nothing.
            self.transport.flush()  # type: ignore[attr-defined]
        super().on_response_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)
