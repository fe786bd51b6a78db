"""Who is asking."""

from typing import NamedTuple

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken


class Principal(NamedTuple):
    """A subject is unique only within its issuer and tenant, so compare all three."""

    issuer: str | None
    tenant: str | None
    subject: str


def principal() -> Principal | None:
    """Whose token this request carries, whichever authentication verified it. None without one."""
    return principal_of(token) if (token := get_access_token()) else None


def principal_of(token: AccessToken) -> Principal:
    claims = token.claims or {}
    issuer, tenant = claims.get("iss"), claims.get("tenant")
    # FastMCP's verifiers leave the subject among the claims. A token with none stands for its client.
    subject = claims.get("sub") or token.subject or f"client:{token.client_id}"
    return Principal(None if issuer is None else str(issuer), None if tenant is None else str(tenant), str(subject))


def owner_of(token: AccessToken | None) -> tuple[str, Principal] | None:
    """Whom a session, or other state between requests, belongs to: one principal, through one OAuth client."""
    return (token.client_id, principal_of(token)) if token else None
