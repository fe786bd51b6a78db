"""Newline framing over asyncio transports, with bounded memory in both directions."""

import asyncio
import codecs
import sys
from collections import deque
from contextlib import suppress
from typing import Any

from mcp_ext_core.collector import reuse_large_blocks
from mcp_ext_core.transports.writes import JoinedWrites

_WRITE_BUFFER = 16 * 1024 * 1024
"""Roomy, since a simple client writes all its requests before it reads an answer."""
_LARGE = 2**20


class LineTooLongError(Exception):
    pass


class LineReader(asyncio.Protocol):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines: deque[bytes | None] = deque()
        """None stands for a line over the limit."""
        self._pieces: list[bytes] = []
        self._size = 0
        self._ended = False
        self._paused = False
        self._waiter: asyncio.Future[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.ReadTransport = transport

    def data_received(self, data: bytes) -> None:
        if self._lines and not self._paused:
            self._paused = True
            self._transport.pause_reading()
        *finished, rest = data.split(b"\n") if b"\n" in data else [data]  # Looking is thirty times faster.
        for piece in finished:
            self._add(piece)
            self._finish_line()
        self._add(rest)

    def _add(self, piece: bytes) -> None:
        if not piece or self._size > self._limit:
            return
        self._size += len(piece)
        self._pieces.append(piece)
        if self._size > self._limit:  # Refuse now, and skip the rest as it comes.
            self._pieces.clear()
            self._put(None)

    def _finish_line(self) -> None:
        line = b"".join(self._pieces).removeprefix(codecs.BOM_UTF8)
        if self._size > _LARGE:
            reuse_large_blocks()  # A server has done so already, but not a client.
            _widen(self._transport)
        self._pieces.clear()
        self._size = 0
        if line and not line.isspace():
            self._put(line)

    def _put(self, line: bytes | None) -> None:
        self._lines.append(line)
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish_line()
        self._ended = True
        self._wake()

    def end_when_quiet(self, delay: float) -> None:
        """Treat the input as ended once what is in the pipe has had `delay` to arrive."""
        was_backed_up = self._paused or bool(self._lines)

        def check() -> None:
            if not self._ended:
                self.end_when_quiet(delay) if was_backed_up or self._paused else self.connection_lost(None)

        asyncio.get_running_loop().call_later(delay, check)

    def close(self) -> None:
        """Stop reading, and forget what was not taken."""
        self._lines.clear()
        self._pieces.clear()
        self._transport.close()
        self.connection_lost(None)

    async def read(self) -> bytes | None:
        """The next line that is not blank, or None at the end."""
        while not self._lines:
            if self._ended:
                return None
            if self._paused:
                self._paused = False
                self._transport.resume_reading()
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        if (line := self._lines.popleft()) is None:
            raise LineTooLongError
        return line


class LineWriter(asyncio.Protocol):
    def __init__(self) -> None:
        self.has_room = asyncio.Event()
        self.closed = asyncio.Event()
        self.has_room.set()

    def connection_made(self, transport: Any) -> None:
        self._transport: Any = JoinedWrites(transport)
        if not transport.is_closing():  # A command may exit at once.
            transport.set_write_buffer_limits(high=_WRITE_BUFFER)

    def pause_writing(self) -> None:
        self.has_room.clear()

    def resume_writing(self) -> None:
        self.has_room.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_room.set()
        self.closed.set()

    def write(self, line: bytes) -> None:
        if len(line) > _LARGE:
            _widen(self._transport)
        self._transport.write(line)
        self._transport.write(b"\n")

    def flush(self) -> None:
        self._transport.flush()

    def close(self) -> None:
        """`closed` is set once all that was written has gone out."""
        self._transport.close()


def _widen(transport: asyncio.BaseTransport) -> None:
    """Spare large lines most of their system calls. Not done up front, since a user's pipes share one allowance."""
    if sys.platform == "linux" and not transport.is_closing() and (pipe := transport.get_extra_info("pipe")):
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _LARGE)
