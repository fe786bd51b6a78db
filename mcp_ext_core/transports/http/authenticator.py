"""The extension that authenticates HTTP, in front of all else that is served."""

import json
import weakref
from collections.abc import Sequence
from typing import Self

from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp_types import JSONRPCMessage, JSONRPCRequest
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Match, Router
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.extension.authentication import Authentication
from mcp_ext_core.extension.base import Extension
from mcp_ext_core.extension.principal import principal_of
from mcp_ext_core.transports.http.assembly import PATH, stopped, target_guard

_TOKEN = "mcp_ext.access_token"
"""Its key in the ASGI scope. Middleware further in may replace `user`."""


class Authenticator:
    def __init__(self, parts: Parts, authentication: Authentication) -> None:
        self.parts = parts
        self.public_url = authentication.public_url
        self._authentication = authentication
        self._users: dict[int, tuple[AuthenticatedUser, AuthCredentials]] = {}

    @classmethod
    def among(cls, active: Sequence[Parts], target_app: Starlette) -> Self | None:
        """The one extension that authenticates, if any does."""
        found = [cls(parts, authentication) for parts in active if (authentication := _authentication_of(parts))]
        names = [str(authenticator.parts.entry) for authenticator in found]
        names += ["the target itself"] if target_guard(target_app) else []
        if len(names) > 1:
            raise HostError(f"{' and '.join(names)} each authenticate HTTP, but only one can. Turn the rest off.")
        if found and not (entry := found[0].parts.entry).required:
            raise HostError(
                f"{entry} authenticates HTTP, so the host must never start without it. Name it in the config file, "
                'or have its author add keywords = ["mcp-critical"] to its pyproject.toml.'
            )
        return found[0] if found else None

    def around(self, app: ASGIApp, server: HostedServer) -> ASGIApp:
        authenticate, open_routes = self._authentication.authenticate, self._authentication.open_routes
        open_app = Router(open_routes, redirect_slashes=False)
        parts, crashed, users = self.parts, server.crashed, self._users

        async def authenticated(scope: Scope, receive: Receive, send: Send) -> None:
            if parts in crashed:
                return await stopped(scope, receive, send)
            if scope["path"] != PATH and any(route.matches(scope)[0] != Match.NONE for route in open_routes):
                return await open_app(scope, receive, send)
            outcome = await authenticate(HTTPConnection(scope))
            if not isinstance(outcome, AccessToken):
                refusal = outcome if scope["type"] == "http" else WebSocketClose(WS_1008_POLICY_VIOLATION)
                return await refusal(scope, receive, send)
            scope[_TOKEN] = outcome
            scope["user"], scope["auth"] = users.get(id(outcome)) or self._new_user(outcome)
            previous = auth_context_var.set(scope["user"])
            try:
                return await app(scope, receive, send)
            finally:
                auth_context_var.reset(previous)

        return authenticated

    def refusal_of(self, request: Request, message: JSONRPCMessage) -> Response | None:
        if (authorize := self._authentication.authorize) and isinstance(message, JSONRPCRequest):
            return authorize(request.scope[_TOKEN], message)
        return None

    def _new_user(self, token: AccessToken) -> tuple[AuthenticatedUser, AuthCredentials]:
        """Kept for as long as the extension keeps the token, since one that remembers tokens returns the same again."""
        user = self._users[id(token)] = AuthenticatedUser(_with_tenant_in_subject(token)), AuthCredentials(token.scopes)
        weakref.finalize(token, self._users.pop, id(token))
        return user


def _authentication_of(parts: Parts) -> Authentication | None:
    try:
        return parts.extension.authentication() if isinstance(parts.extension, Extension) else None
    except Exception as error:
        raise HostError(f"{parts.entry} cannot authenticate HTTP, so nothing is served: {describe(error)}") from error


def _with_tenant_in_subject(token: AccessToken) -> AccessToken:
    """A copy. The SDK seals `requestState` to an issuer and a subject, so the subject must tell tenants apart."""
    if not token.claims or token.claims.get("tenant") is None:
        return token.model_copy()
    _, tenant, subject = principal_of(token)
    claims = token.claims | {"sub": subject}
    return token.model_copy(update={"subject": json.dumps([tenant, subject]), "claims": claims})
