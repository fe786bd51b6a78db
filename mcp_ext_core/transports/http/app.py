"""The ASGI app: the host's lifespan, its health, and the check of Host and Origin."""

import asyncio
import contextvars
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from urllib.parse import urlsplit

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import PlainTextResponse
from starlette.routing import Match, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.errors import describe
from mcp_ext_core.lifespans import Held
from mcp_ext_core.log import logger
from mcp_ext_core.settings import HttpSettings, Settings
from mcp_ext_core.transports.http.assembly import assemble
from mcp_ext_core.transports.http.authenticator import Authenticator
from mcp_ext_core.transports.http.endpoint import Endpoint

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_HEALTH = "/health"


class Site:
    """The app of one run of the host."""

    def __init__(
        self,
        server: HostedServer,
        target_app: Starlette,
        authenticator: Authenticator | None,
        settings: Settings,
        loopback: str | None,
    ) -> None:
        """`loopback` is the name that we listen on, or None if other machines can reach us."""
        self.endpoint = Endpoint(server, settings, authenticator.refusal_of if authenticator else None)
        self._server = server
        has_its_own = any(isinstance(route, Route) and route.path == _HEALTH for route in target_app.routes)
        self._health = None if has_its_own and not authenticator else Route(_HEALTH, self._report_health)
        self._app = assemble(target_app, server, self.endpoint)
        if authenticator:
            self._app = authenticator.around(self._app, server)
        if settings.http.allowed_origins:
            self._app = _open_to_pages(self._app, settings.http.allowed_origins)
        self._security = _security(settings.http, loopback, authenticator.public_url if authenticator else None)
        self._last_accepted: list[tuple[bytes, bytes]] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Ahead of the check of Host, since a load balancer asks by IP address.
        if scope["path"].endswith(_HEALTH) and self._health and self._health.matches(scope)[0] == Match.FULL:
            return await self._health.handle(scope, receive, send)
        named = [header for header in scope["headers"] if header[0] in (b"host", b"origin")]
        if named != self._last_accepted:
            if refusal := await self._security.validate_request(HTTPConnection(scope)):  # type: ignore[arg-type]
                hint = b". To allow it, list it in http.allowed_hosts or http.allowed_origins"
                return await PlainTextResponse(bytes(refusal.body) + hint, refusal.status_code)(scope, receive, send)
            self._last_accepted = named
        return await self._app(scope, receive, send)

    async def _report_health(self, request: Request) -> PlainTextResponse:
        is_well = not any(parts.entry.required for parts in self._server.crashed)
        return PlainTextResponse(*(("ok", 200) if is_well else ("failed", 503)), {"cache-control": "no-store"})


def _open_to_pages(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Outside authentication, since a browser asks before it posts, and sends no token then."""
    pattern = "|".join(re.escape(origin.rstrip("/")).replace(r":\*", r":\d+") for origin in origins)
    exposed = ["Mcp-Session-Id", "WWW-Authenticate"]
    return CORSMiddleware(
        app, allow_origin_regex=pattern, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
    )


def _security(http: HttpSettings, loopback: str | None, public_url: str | None) -> TransportSecurityMiddleware:
    names = [*_LOOPBACK, loopback] if loopback else _LOOPBACK
    hosts = [host for name in (*names, *http.allowed_hosts) for host in (name, f"{name}:*")]
    origins = [f"{scheme}://{name}{port}" for scheme in ("http", "https") for name in names for port in ("", ":*")]
    origins += [origin.rstrip("/") for origin in http.allowed_origins]
    if public_url:
        public = urlsplit(public_url.lower())
        name = public.netloc.removesuffix(f":{public.port}")  # A reverse proxy may add the port, or drop it.
        hosts += [name, f"{name}:*"]
        origins.append(f"{public.scheme}://{public.netloc}")
    validate_host = bool(loopback or http.allowed_hosts)  # Otherwise some of its names are unknown to us.
    return TransportSecurityMiddleware(
        TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins, validate_host=validate_host)
    )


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
