"""Checking each request's token and scopes, and the challenges (RFC 6750) for those that fall short."""

import asyncio
import time
from collections.abc import Collection
from functools import lru_cache

import jwt
from mcp.server.auth.provider import AccessToken
from mcp_types import JSONRPCRequest
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, Response

from mcp_ext_plugins.auth.policy import Policy
from mcp_ext_plugins.auth.tokens import Tokens

_REMEMBERED = 2000
"""Each token takes about 5 kB."""


class ResourceServer:
    def __init__(self, policy: Policy, tokens: Tokens, metadata_url: str) -> None:
        self.start_check: asyncio.Task[None] | None = None
        """A check of the config that can run only once the host serves. Requests wait for its verdict."""
        self._policy = policy
        self._metadata_url = metadata_url
        self._required = frozenset(policy.options.required_scopes)
        # A client sends one token many times. A failure raises, so it is not remembered and evicts nothing.
        self._read = lru_cache(_REMEMBERED)(tokens.read)

    async def authenticate(self, connection: HTTPConnection) -> AccessToken | Response:
        # `connection.headers` would cost as much as all the rest.
        scheme, _, credentials = dict(connection.scope["headers"]).get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            return self._challenge(401, None, "An access token is required", self._required)
        try:
            token, expiry = self._read(credentials.strip())
            if time.time() >= expiry:
                raise jwt.ExpiredSignatureError
        except jwt.PyJWTError:
            return self._challenge(401, "invalid_token", "The access token is expired or not valid", self._required)
        if self.start_check and not await self._passes(self.start_check):
            return PlainTextResponse("The server has stopped; see its log", 503)
        return token if self._required.issubset(token.scopes) else self._ask_for(self._required, token)

    def authorize(self, token: AccessToken, request: JSONRPCRequest) -> Response | None:
        if request.method != "tools/call":
            return None
        needed = self._policy.scopes_to_call(request.params or {})
        return None if needed.issubset(token.scopes) else self._ask_for(needed, token)

    async def _passes(self, check: asyncio.Task[None]) -> bool:
        await asyncio.wait([check])
        if check.cancelled() or check.exception():
            return False
        self.start_check = None
        return True

    def _ask_for(self, needed: frozenset[str], token: AccessToken) -> Response:
        """A client asks for exactly what the challenge lists, and should not lose what it has."""
        lacking = " ".join(sorted(needed.difference(token.scopes)))
        return self._challenge(
            403, "insufficient_scope", f"The access token lacks: {lacking}", {*token.scopes, *needed}
        )

    def _challenge(self, status: int, error: str | None, description: str, scopes: Collection[str]) -> Response:
        fields = {
            "error": error,
            "error_description": error and description,
            "resource_metadata": self._metadata_url,
            "scope": " ".join(sorted(scopes)),
        }
        challenge = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        body = {"error": error or "unauthorized", "error_description": description}
        return JSONResponse(body, status, {"WWW-Authenticate": f"Bearer {challenge}"})
