"""The endpoints that need no token: metadata, and the token endpoint."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from mcp_ext_plugins.auth import clients, keys
from mcp_ext_plugins.auth.errors import RefusedError
from mcp_ext_plugins.auth.policy import Policy
from mcp_ext_plugins.auth.tokens import Tokens

_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_TOKEN = "/oauth/token"
_AUTHORIZE = "/oauth/authorize"
_MAX_BODY = 64 * 1024
_NOT_STORED = {"Cache-Control": "no-store", "Pragma": "no-cache"}


class AuthorizationServer:
    def __init__(self, policy: Policy, tokens: Tokens) -> None:
        self._policy = policy
        self._tokens = tokens
        self._clients = [client for grant in policy.grants for client in grant.clients]
        self._metadata_path = _RESOURCE_METADATA + urlsplit(policy.resource).path.rstrip("/")
        self.resource_metadata_url = policy.issuer + self._metadata_path

    def routes(self) -> list[Route]:
        return [
            Route(unquote(self._metadata_path), self._describe_resource),
            Route(_RESOURCE_METADATA, self._describe_resource),
            Route("/.well-known/oauth-authorization-server", self._describe_server),
            Route(_TOKEN, self._answer_token_request, methods=["POST"]),
            Route(_AUTHORIZE, self._refuse_sign_in),
        ]

    async def _describe_resource(self, request: Request) -> Response:
        policy = self._policy
        metadata = {
            "resource": policy.resource,
            "authorization_servers": [policy.issuer],
            "bearer_methods_supported": ["header"],
        }
        return JSONResponse(metadata | ({"scopes_supported": policy.scopes} if policy.scopes else {}))

    async def _describe_server(self, request: Request) -> Response:
        policy = self._policy
        optional = {
            "scopes_supported": policy.scopes,
            "authorization_grant_profiles_supported": [name for grant in policy.grants for name in grant.profiles],
        }
        metadata = {
            "issuer": policy.issuer,
            "token_endpoint": policy.issuer + _TOKEN,
            "grant_types_supported": sorted(grant.grant_type for grant in policy.grants),
            "token_endpoint_auth_methods_supported": clients.METHODS,
            "token_endpoint_auth_signing_alg_values_supported": keys.ALGORITHMS,
            # No grant of ours uses these two, but the official TypeScript client insists on them.
            "authorization_endpoint": policy.issuer + _AUTHORIZE,
            "response_types_supported": [],
        }
        return JSONResponse(metadata | {name: values for name, values in optional.items() if values})

    async def _refuse_sign_in(self, request: Request) -> Response:
        return _refusal(RefusedError("unsupported_response_type", "This server has no sign-in page of its own"))

    async def _answer_token_request(self, request: Request) -> Response:
        try:
            form = await _read_form(request)
            return JSONResponse(await self._issue(form, request.headers.get("authorization", "")), headers=_NOT_STORED)
        except RefusedError as error:
            return _refusal(error)

    async def _issue(self, form: Mapping[str, str], authorization: str) -> dict[str, Any]:
        policy = self._policy
        proven = await clients.identify(self._clients, form, authorization, [policy.issuer, policy.issuer + _TOKEN])
        if "grant_type" not in form:
            raise RefusedError("invalid_request", "grant_type is missing")
        if not (grant := next((grant for grant in policy.grants if grant.grant_type == form["grant_type"]), None)):
            raise RefusedError("unsupported_grant_type", f"Use {' or '.join(g.grant_type for g in policy.grants)}")
        if not (client := next((client for client in grant.clients if client in proven), None)):
            raise RefusedError("unauthorized_client", "This client may not use this grant")
        if not policy.is_our_resource(form.get("resource", policy.resource)):
            raise RefusedError("invalid_target", f"The only resource here is {policy.resource}")
        granted = await grant.redeem(form, client, policy)
        wanted = form["scope"].split() if "scope" in form else granted.scopes
        scopes = [scope for scope in dict.fromkeys(granted.scopes) if scope in wanted and client.may_have(scope)]
        return {
            "access_token": self._tokens.issue(client.id, granted.claims, scopes),
            "token_type": "Bearer",
            "expires_in": self._tokens.lifetime,
            "resource": policy.resource,
            "scope": " ".join(scopes),
        }


async def _read_form(request: Request) -> dict[str, str]:
    """Parameters with no value are left out, as RFC 6749 asks."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/x-www-form-urlencoded":
        raise RefusedError("invalid_request", "Content-Type must be application/x-www-form-urlencoded")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MAX_BODY:
                raise RefusedError("invalid_request", f"The body is over {_MAX_BODY} bytes")
        pairs = parse_qsl(body.decode(), errors="strict")
    except (ValueError, ClientDisconnect):
        raise RefusedError("invalid_request", "The body is not a whole form in UTF-8") from None
    if len(form := dict(pairs)) < len(pairs):
        raise RefusedError("invalid_request", "A parameter is repeated")
    return form


def _refusal(error: RefusedError) -> Response:
    challenge = {"WWW-Authenticate": 'Basic realm="token"'} if error.status == 401 else {}
    body = {"error": error.code, "error_description": error.description}
    return JSONResponse(body, error.status, _NOT_STORED | challenge)
