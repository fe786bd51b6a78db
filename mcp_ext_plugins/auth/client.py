"""The client halves. The SDK discovers the server's endpoints, and keeps and renews the access tokens."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Self

import httpx2
from mcp.client import oauth
from mcp.client.extension import ClientExtension
from pydantic import PrivateAttr, model_validator

from mcp_ext_plugins.auth.credentials import Credentials
from mcp_ext_plugins.auth.identity_provider import IdentityProvider
from mcp_ext_plugins.auth.options import Scopes


class _OAuthClient(Credentials, ClientExtension):
    """With no options, as when only the server half is configured, it sends no credentials."""

    if not TYPE_CHECKING:  # The SDK declares it for instances, which pydantic would take for an option.
        identifier: ClassVar[str]

    scopes: Scopes = ()
    """All that it asks for. No user is there to approve what a server suggests, so the SDK adds none."""

    _store: oauth.InMemoryOAuthStore = PrivateAttr(default_factory=oauth.InMemoryOAuthStore)

    @model_validator(mode="after")
    def _is_whole_or_empty(self) -> Self:
        if self.model_fields_set:
            self.require_complete()
        return self

    @abstractmethod
    def grant(self) -> oauth.Grant: ...

    def http_auth(self, url: str) -> httpx2.Auth | None:
        if self.issuer is None or self.id is None:
            return None
        client = oauth.RegisteredClient(
            issuer=self.issuer,
            client_id=self.id,
            client_secret=self.secret.get_secret_value() if self.secret else None,
            assertion_provider=None if self.secret else self.assertion_for,
        )
        settings = oauth.ServerSettings(client=client, grant=self.grant(), scopes=self.scopes)
        return oauth.OAuthApp(self.id, store=self._store, server_settings={url: settings}).auth(url, user_id=self.id)


class ClientCredentialsClient(_OAuthClient):
    """Obtains tokens with the client's own secret or private key."""

    identifier = "io.modelcontextprotocol/oauth-client-credentials"

    def grant(self) -> oauth.Grant:
        return oauth.client_credentials


class EnterpriseAuthorizationClient(_OAuthClient):
    """Obtains tokens for a user who has signed in at the company's identity provider."""

    identifier = "io.modelcontextprotocol/enterprise-managed-authorization"

    provider: IdentityProvider | None = None

    def require_complete(self) -> None:
        super().require_complete()
        if self.provider is None:
            raise ValueError("provider is missing: give the identity provider's issuer, id and the user's id_token")

    def grant(self) -> oauth.Grant:
        assert self.provider is not None
        return oauth.jwt_bearer(self.provider.assertion_of_identity)
