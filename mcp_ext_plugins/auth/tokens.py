"""Our access tokens: JWTs (RFC 9068) that only hosts with the same key and resource can make or check."""

import hmac
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

import jwt
from mcp.server.auth.provider import AccessToken

from mcp_ext_plugins.auth.policy import Policy
from mcp_ext_plugins.auth.signing_key import stored_key


class Tokens:
    def __init__(self, policy: Policy) -> None:
        key = (policy.options.signing_key or stored_key()).get_secret_value()
        # Derived, so that any text will do as a key, and so that another format or resource has another one.
        derived = hmac.digest(key.encode(), f"access token, format 1, {policy.resource}".encode(), "sha256")
        self._key = jwt.Key.from_secret(derived, "HS256")
        self._policy = policy
        self.lifetime = int(policy.options.token_lifetime.total_seconds())

    def issue(self, client_id: str, claims: Mapping[str, Any], scopes: Sequence[str]) -> str:
        now = int(time.time())
        payload = {
            **claims,
            "idp": claims["iss"],
            "iss": self._policy.issuer,
            "aud": self._policy.resource,
            "client_id": client_id,
            "scope": " ".join(scopes),
            "iat": now,
            "exp": now + self.lifetime,
            "jti": secrets.token_urlsafe(12),
        }
        return jwt.encode(payload, self._key, headers={"typ": "at+jwt"})

    def read(self, token: bytes) -> tuple[AccessToken, int]:
        """The token and its expiry, or a `PyJWTError`. Its `iss` is whoever vouched for its subject."""
        policy = self._policy
        # The replica that issued it may have a clock that is ahead of ours.
        claims = jwt.decode(token, self._key, options={"verify_iat": False}, audience=policy.resource)
        claims["iss"] = claims.pop("idp")
        client_id, scopes = claims["client_id"], claims["scope"].split()
        if not policy.would_still_grant(client_id, claims, scopes):
            raise jwt.InvalidTokenError
        verified = AccessToken(
            token=token.decode(),
            client_id=client_id,
            scopes=scopes,
            expires_at=claims["exp"],
            resource=policy.resource,
            subject=claims["sub"],
            claims=claims,
        )
        return verified, claims["exp"]
