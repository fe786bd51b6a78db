"""The ASGI app: the host's lifespan, and the check of Host and Origin."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.applications import Starlette
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.errors import describe
from mcp_ext_core.lifespans import Held
from mcp_ext_core.log import logger
from mcp_ext_core.settings import Settings
from mcp_ext_core.transports.http.assembly import assemble
from mcp_ext_core.transports.http.endpoint import Endpoint

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class Site:
    """The app of one run of the host."""

    def __init__(self, server: HostedServer, target_app: Starlette, settings: Settings, loopback: str | None) -> None:
        """`loopback` is the name that we listen on, or None if other machines can reach us."""
        self.endpoint = Endpoint(server, settings)
        self._app = assemble(target_app, server, self.endpoint)
        names = [*_LOOPBACK, loopback] if loopback else _LOOPBACK
        hosts = [host for name in (*names, *settings.http.allowed_hosts) for host in (name, f"{name}:*")]
        origins = [f"{scheme}://{name}{port}" for scheme in ("http", "https") for name in names for port in ("", ":*")]
        self._security = TransportSecurityMiddleware(
            TransportSecuritySettings(
                allowed_hosts=hosts,
                allowed_origins=[*origins, *(origin.rstrip("/") for origin in settings.http.allowed_origins)],
                validate_host=bool(loopback or settings.http.allowed_hosts),  # Its public names are unknown to us.
            )
        )
        self._last_accepted: list[tuple[bytes, bytes]] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        named = [header for header in scope["headers"] if header[0] in (b"host", b"origin")]
        if named != self._last_accepted:
            if refusal := await self._security.validate_request(HTTPConnection(scope)):  # type: ignore[arg-type]
                hint = b". To allow it, list it in http.allowed_hosts or http.allowed_origins"
                return await PlainTextResponse(bytes(refusal.body) + hint, refusal.status_code)(scope, receive, send)
            self._last_accepted = named
        return await self._app(scope, receive, send)


class HttpApp:
    """What `Host.asgi()` returns. It serves `/mcp` below wherever it is mounted."""

    def __init__(self, open_site: Callable[[], AbstractAsyncContextManager[Site]]) -> None:
        self._open_site = open_site
        self._held: Held[Site] | None = None
        self._lifespan_protocol: ASGIApp = Router(lifespan=self.lifespan)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Give this to the app that mounts us, for a start that fails early and a clean stop."""
        self._held = held = Held(self._open_site, _log_failure)
        try:
            await held.value()
            yield
        finally:
            await held.close()
            self._held = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan_protocol(scope, receive, send)
        if self._held is None:  # Starlette runs no lifespan for a mounted app, so the first request starts us.
            self._held = contextvars.Context().run(Held, self._open_site, _log_failure)
        try:
            site: ASGIApp = await self._held.value()
        except Exception as error:
            _log_failure(error)
        if self._held.failure:
            site = PlainTextResponse("The server has stopped; see its log", 503)
        return await site(scope, receive, send)


def _log_failure(error: BaseException) -> None:
    if not isinstance(error, asyncio.CancelledError):
        logger.error("Nothing is served: %s", describe(error))
