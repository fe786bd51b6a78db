"""OAuth client credentials: a program's own secret or key buys an access token."""

from collections.abc import Mapping
from typing import Any

from pydantic import field_validator

from mcp_ext_plugins.auth.client import ClientCredentialsClient
from mcp_ext_plugins.auth.clients import KnownClient
from mcp_ext_plugins.auth.extension import OAuthExtension
from mcp_ext_plugins.auth.policy import Granted, Policy


class ClientCredentials(OAuthExtension):
    """Lets in programs that act for no user (SEP-1046)."""

    identifier = ClientCredentialsClient.identifier
    client = ClientCredentialsClient
    grant_type = "client_credentials"

    @field_validator("clients")
    @classmethod
    def _have_only_the_scopes_listed(cls, clients: list[KnownClient]) -> list[KnownClient]:
        """No identity provider sets a limit here, so none listed means none."""
        return [client.model_copy(update={"scopes": client.scopes or ()}) for client in clients]

    async def redeem(self, form: Mapping[str, str], client: KnownClient, policy: Policy) -> Granted:
        return Granted({"iss": policy.issuer, "sub": client.id}, client.scopes or ())

    def vouches_for(self, claims: Mapping[str, Any], policy: Policy) -> bool:
        return claims.get("iss") == policy.issuer
