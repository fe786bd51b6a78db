"""Joining the small writes of one turn of the event loop. Each wakes the reader, the dearest part of a small call."""

import asyncio
from typing import Any

_SMALL = 64 * 1024


class JoinedWrites:
    """Stands in for the transport."""

    def __init__(self, transport: asyncio.WriteTransport) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._held = bytearray()

    def __getattr__(self, name: str) -> Any:
        self.flush()  # It may be a `close`, or another way to write.
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _SMALL:
            self.flush()
            if not self.is_closing():
                self._transport.write(data)
            return
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held += data

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, bytearray()
            if not self.is_closing():
                self._transport.write(held)
