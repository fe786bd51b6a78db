"""Putting our endpoint and the extensions' routes into the target's own app, behind its authentication."""

import copy
from typing import Any, TypeGuard

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser, RequireAuthMiddleware
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute, Match, Route, Router
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.errors import HostError

PATH = "/mcp"


def target_guard(app: Starlette) -> RequireAuthMiddleware | None:
    """What makes the target's endpoint demand a token, if anything does."""
    if not app.routes:
        return None
    endpoint: Any = next((route.app for route in app.routes if _is_endpoint(route)), None)
    guard = endpoint if isinstance(endpoint, RequireAuthMiddleware) else None
    if type(guard.app if guard else endpoint).__name__ != "StreamableHTTPASGIApp":
        raise HostError(
            f"The target's HTTP app guards {PATH} in a way that cannot be kept. "
            "Run it with its own app, and put mcp-ext in front: mcp-ext serve URL"
        )
    return guard


def assemble(app: Starlette, server: HostedServer, endpoint: ASGIApp) -> ASGIApp:
    guard = target_guard(app)
    ours: list[BaseRoute] = [Route(PATH, endpoint)]
    ours += [
        _Detour(route, _unless_crashed(server, parts, route.handle))
        for parts in server.active
        for route in parts.routes
    ]
    theirs = [route for route in app.routes if not _is_endpoint(route)]
    if guard:
        guarded = _behind(guard, _with_middleware(server, Router(ours)))
        ours = [_Detour(route, guarded, routes_again=True) for route in ours]
    app.router.routes = [ours[0], *theirs, *ours[1:]]  # A catch-all route of the target must not hide the endpoint.
    if guard:
        return app
    if app.user_middleware:
        app.user_middleware.append(Middleware(lambda router: _with_middleware(server, router)))
        return app

    async def skipping_the_router(scope: Scope, receive: Receive, send: Send) -> None:
        await (endpoint if scope["path"] == PATH and scope["type"] == "http" else app)(scope, receive, send)

    return _with_middleware(server, skipping_the_router)


def _is_endpoint(route: BaseRoute) -> TypeGuard[Route]:
    return isinstance(route, Route) and route.path == PATH


def _behind(guard: RequireAuthMiddleware, app: ASGIApp) -> ASGIApp:
    guard = copy.copy(guard)
    guard.app = app

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            return await guard(scope, receive, send)
        # FastMCP's guard lets every WebSocket through, and the SDK's cannot refuse one.
        user = scope.get("user")
        allowed = isinstance(user, AuthenticatedUser) and set(guard.required_scopes) <= set(user.scopes)
        return await (app if allowed else WebSocketClose(WS_1008_POLICY_VIOLATION))(scope, receive, send)

    return guarded


def _with_middleware(server: HostedServer, app: ASGIApp) -> ASGIApp:
    for parts in reversed(server.active):
        for cls, args, kwargs in reversed(parts.http_middleware):
            app = _unless_crashed(server, parts, cls(app, *args, **kwargs))
    return app


async def stopped(scope: Scope, receive: Receive, send: Send) -> None:
    await PlainTextResponse("An extension has stopped; see the server's log", 503)(scope, receive, send)


def _unless_crashed(server: HostedServer, parts: Parts, app: ASGIApp) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        await (stopped if parts in server.crashed else app)(scope, receive, send)

    return checked


class _Detour(BaseRoute):
    """Matches what `route` matches, but hands the request to `app`."""

    def __init__(self, route: BaseRoute, app: ASGIApp, *, routes_again: bool = False) -> None:
        """An app that `routes_again` has a router of its own, which must see the path as it was."""
        self._routes_again = routes_again
        self._route = route
        self._app = app

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, changes = self._route.matches(scope)
        return match, {} if self._routes_again else changes

    def url_path_for(self, name: str, /, **path_params: Any) -> Any:
        return self._route.url_path_for(name, **path_params)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)
