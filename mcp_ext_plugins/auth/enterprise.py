"""Enterprise-managed authorization: an identity provider's assertion (ID-JAG) buys an access token."""

from collections.abc import Mapping
from typing import Annotated, Any

import jwt
from mcp.shared.auth import JWT_BEARER_GRANT_TYPE
from pydantic import Field, PrivateAttr

from mcp_ext_plugins.auth import keys
from mcp_ext_plugins.auth.client import EnterpriseAuthorizationClient
from mcp_ext_plugins.auth.clients import KnownClient
from mcp_ext_plugins.auth.errors import RefusedError
from mcp_ext_plugins.auth.extension import OAuthExtension
from mcp_ext_plugins.auth.options import Name, Options, SecureUrl, is_scope
from mcp_ext_plugins.auth.policy import Granted, Policy

_REQUIRED = ("iss", "sub", "aud", "client_id", "jti", "iat")
_TEXT = ("sub", "jti", "tenant")
_PASSED_ON = ("iss", "tenant", "sub", "email", "act")


class TrustedIssuer(Options):
    issuer: SecureUrl
    jwks: SecureUrl | None = None
    """By default, the `jwks_uri` of the issuer's metadata."""
    tenants: Annotated[list[Name], Field(min_length=1)] | None = None
    """The only tenants to let in, of an issuer that serves several."""

    _keys: keys.KeySet = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._keys = keys.KeySet(self.issuer, self.jwks)

    def admits(self, claims: Mapping[str, Any]) -> bool:
        return claims.get("iss") == self.issuer and (self.tenants is None or claims.get("tenant") in self.tenants)

    async def verify(self, assertion: str) -> dict[str, Any]:
        return await self._keys.verify(assertion, _REQUIRED)


class EnterpriseAuthorization(OAuthExtension):
    """Lets in the users of a company's identity provider (SEP-990)."""

    identifier = EnterpriseAuthorizationClient.identifier
    client = EnterpriseAuthorizationClient
    grant_type = JWT_BEARER_GRANT_TYPE
    profiles = ("urn:ietf:params:oauth:grant-profile:id-jag",)

    issuers: Annotated[list[TrustedIssuer], Field(min_length=1)]

    async def redeem(self, form: Mapping[str, str], client: KnownClient, policy: Policy) -> Granted:
        if "assertion" not in form:
            raise RefusedError("invalid_request", "assertion is missing")
        try:
            claims = await self._verify(form["assertion"], policy)
            _check_claims(claims, client, policy)
        except jwt.PyJWTError as error:
            raise RefusedError("invalid_grant", f"The assertion is not valid: {error}") from None
        if claims.get("authorization_details"):  # They may narrow the grant, so they cannot be ignored.
            raise RefusedError("invalid_authorization_details", "No type of authorization details is supported")
        passed_on = {name: claims[name] for name in _PASSED_ON if claims.get(name) is not None}
        return Granted(passed_on, claims.get("scope", "").split())

    def vouches_for(self, claims: Mapping[str, Any], policy: Policy) -> bool:
        return self._issuer_of(claims, policy) is not None

    async def _verify(self, assertion: str, policy: Policy) -> dict[str, Any]:
        unverified = jwt.decode_complete(assertion, options={"verify_signature": False})
        if str(unverified["header"].get("typ")).lower().removeprefix("application/") != "oauth-id-jag+jwt":
            raise jwt.InvalidTokenError("Its typ must be oauth-id-jag+jwt")
        if (issuer := self._issuer_of(unverified["payload"], policy)) is None:
            raise jwt.InvalidIssuerError("Its issuer or tenant is not trusted")
        return await issuer.verify(assertion)

    def _issuer_of(self, claims: Mapping[str, Any], policy: Policy) -> TrustedIssuer | None:
        if claims.get("iss") == policy.issuer:  # That one stands for machine clients, which no user may pass for.
            return None
        return next((issuer for issuer in self.issuers if issuer.admits(claims)), None)


def _check_claims(claims: Mapping[str, Any], client: KnownClient, policy: Policy) -> None:
    """The same assertion may come again: the specification has it stand in for a refresh token."""
    resources = claims.get("resource", policy.resource)
    scope = claims.get("scope", "")
    rules = {
        f"Its aud must be {policy.issuer} alone": claims["aud"] in (policy.issuer, [policy.issuer]),
        "It was issued for another client": claims["client_id"] == client.id,
        f"Its resource must include {policy.resource}": any(
            map(policy.is_our_resource, resources if isinstance(resources, list) else [resources])
        ),
        "It is bound to a key, and this server takes no proof of possession": "cnf" not in claims,
        "Its scope must be scope names with spaces between": isinstance(scope, str)
        and all(map(is_scope, scope.split())),
        f"Its {', '.join(_TEXT)} must be text": all(
            isinstance(claims[name], str) and claims[name] for name in _TEXT if claims.get(name) is not None
        ),
    }
    for problem, holds in rules.items():
        if not holds:
            raise jwt.InvalidTokenError(problem)
