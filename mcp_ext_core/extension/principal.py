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
    issuer, tenant = (None if (value := claims.get(name)) is None else str(value) for name in ("iss", "tenant"))
    # FastMCP's verifiers leave the subject among the claims. A token with none stands for its client.
    return Principal(issuer, tenant, str(token.subject or claims.get("sub") or f"client:{token.client_id}"))
