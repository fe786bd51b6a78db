"""Listening on a port."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import uvicorn

from mcp_ext_core.errors import HostError
from mcp_ext_core.log import logger
from mcp_ext_core.transports.http.app import Site
from mcp_ext_core.transports.http.assembly import PATH
from mcp_ext_core.transports.http.protocol import JoinedWritesProtocol
from mcp_ext_core.transports.process import CANCEL_GRACE


class Address(NamedTuple):
    host: str
    """As in a URL: an IPv6 address is in brackets."""
    port: int

    @classmethod
    def parse(cls, typed: str | int) -> Self:
        match = re.fullmatch(r"(?:(\[[\w:.%]+\]|[\w.-]*):)?([0-9]{1,5})", str(typed).strip())
        if not match or int(match[2]) > 65535:
            raise HostError(f"{typed!r} is not an address. Write PORT or HOST:PORT, as in 8000 or 127.0.0.1:8000.")
        return cls(match[1] or "127.0.0.1", int(match[2]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if self.host.startswith("[") else socket.AF_INET
        try:
            return socket.create_server((self.host.strip("[]"), self.port), family=family, backlog=2048)
        except OSError as error:
            reason = str(error.strerror).partition(" (while")[0]
            raise HostError(f"Cannot listen on {self.host}:{self.port}: {reason}. Choose another address.") from None


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are ours, so that both transports stop in the same way.


async def serve_http(site: Site, address: Address, stop: asyncio.Event) -> None:
    """Serve until `stop` is set. Running requests then get `limits.drain` to finish."""
    config = uvicorn.Config(
        site,
        http=JoinedWritesProtocol,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
    )
    server = _Uvicorn(config)
    with address.listen() as listening:
        serving = asyncio.create_task(server.serve([listening]))
        serving.add_done_callback(lambda _: stop.set())
        logger.info("Serving http://%s:%d%s", address.host, listening.getsockname()[1], PATH)
        await stop.wait()
        server.should_exit = True
        for accepting in getattr(server, "servers", ()):  # Now, not at uvicorn's next tick.
            accepting.close()
        await site.endpoint.close()
        await asyncio.wait([serving], timeout=CANCEL_GRACE)
        if serving.done():
            serving.result()
