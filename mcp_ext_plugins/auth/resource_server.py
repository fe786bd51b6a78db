"""Checking each request's token and scopes, and the challenges (RFC 6750) for those that fall short."""

from collections.abc import Sequence

from mcp.server.auth.provider import AccessToken
from mcp_types import JSONRPCRequest
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response

from mcp_ext_plugins.auth.policy import Policy
from mcp_ext_plugins.auth.tokens import Tokens


class ResourceServer:
    def __init__(self, policy: Policy, tokens: Tokens, metadata_url: str) -> None:
        self._policy = policy
        self._tokens = tokens
        self._metadata_url = metadata_url
        self._required = policy.options.required_scopes

    async def authenticate(self, connection: HTTPConnection) -> AccessToken | Response:
        scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return self._challenge(401, None, "An access token is required", self._required)
        if (token := self._tokens.read(credentials.strip())) is None:
            return self._challenge(401, "invalid_token", "The access token is expired or not valid", self._required)
        return self._unless_it_may_use(token) or token

    def authorize(self, token: AccessToken, request: JSONRPCRequest) -> Response | None:
        if request.method == "tools/call" and isinstance(tool := (request.params or {}).get("name"), str):
            return self._unless_it_may_use(token, tool)
        return None

    def _unless_it_may_use(self, token: AccessToken, tool: str | None = None) -> Response | None:
        if not (missing := self._policy.missing_scopes(token.scopes, tool)):
            return None
        # A client asks for exactly what the challenge lists, and should not lose what it has.
        scopes = [*token.scopes, *missing]
        return self._challenge(403, "insufficient_scope", f"The access token lacks: {' '.join(missing)}", scopes)

    def _challenge(self, status: int, error: str | None, description: str, scopes: Sequence[str]) -> Response:
        fields = {
            "error": error,
            "error_description": error and description,
            "resource_metadata": self._metadata_url,
            "scope": " ".join(scopes),
        }
        challenge = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        body = {"error": error or "unauthorized", "error_description": description}
        return JSONResponse(body, status, {"WWW-Authenticate": f"Bearer {challenge}"})
