"""The client's token exchange (RFC 8693): proof of a user's sign-in buys an assertion for one server."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self

from mcp.client.oauth import GrantContext, OAuthError, OAuthUnavailableError
from pydantic import SecretStr, model_validator

from mcp_ext_plugins._files import read_text
from mcp_ext_plugins.auth.clients import ASSERTION_TYPE
from mcp_ext_plugins.auth.credentials import Credentials
from mcp_ext_plugins.auth.documents import ProviderError, discover, exchange
from mcp_ext_plugins.auth.options import Name, Secret, SecureUrl

_TYPE = "urn:ietf:params:oauth:token-type:"


class IdentityProvider(Credentials):
    """The client's registration at the identity provider, and the user's sign-in there."""

    issuer: SecureUrl
    id: Name
    token_endpoint: SecureUrl | None = None
    """By default, the one in the issuer's metadata."""
    id_token: Secret | Callable[[], Awaitable[str]] | None = None
    """A function is called for each exchange."""
    id_token_file: Path | None = None
    """Read for each exchange, so another program can keep it fresh."""
    refresh_token: Secret | None = None

    @model_validator(mode="after")
    def _names_one_sign_in(self) -> Self:
        if self.secret or self.private_key or self.private_key_file:  # A provider may also know public clients.
            self.require_complete()
        self._require_one_of("id_token", "id_token_file", "refresh_token")
        return self

    async def assertion_of_identity(self, wanted: GrantContext) -> str:
        """A new ID-JAG. The SDK asks for one whenever it needs an access token."""
        try:
            url = self.token_endpoint or await discover(self.issuer, "token_endpoint")
            form = {
                "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                "requested_token_type": f"{_TYPE}id-jag",
                "audience": wanted.issuer,
                "resource": wanted.resource,
                "scope": " ".join(wanted.scopes),
                "subject_token": await self._subject_token(),
                "subject_token_type": _TYPE + ("refresh_token" if self.refresh_token else "id_token"),
                **await self._client_authentication(url),
            }
            status, reply = await exchange("POST", url, data={name: value for name, value in form.items() if value})
        except ProviderError as error:
            raise OAuthUnavailableError(f"The identity provider failed: {error}") from None
        match status, reply:
            case 200, {"access_token": str(assertion), "issued_token_type": kind} if kind == f"{_TYPE}id-jag":
                return assertion
            case 400 | 401 | 403, {"error": str(code)}:
                description = reply.get("error_description")
                message = f"The identity provider refused the token exchange with {code!r:.100}"
                raise OAuthError(message, error_code=code, description=description and str(description))
        raise OAuthUnavailableError(f"The identity provider answered the token exchange with {status} and no ID-JAG")

    async def _subject_token(self) -> str:
        if self.id_token_file:
            try:
                return read_text(self.id_token_file).strip()
            except ValueError as error:
                raise OAuthError(f"The ID token is missing: {error}") from None
        token = self.refresh_token or self.id_token
        assert token is not None
        return token.get_secret_value() if isinstance(token, SecretStr) else await token()

    async def _client_authentication(self, token_endpoint: str) -> dict[str, str]:
        form = {"client_id": self.id}
        if self.secret:
            form["client_secret"] = self.secret.get_secret_value()
        elif self.private_key or self.private_key_file:
            # OpenID Connect names the endpoint as the audience, and some providers accept nothing else.
            form["client_assertion"] = await self.assertion_for(token_endpoint)
            form["client_assertion_type"] = ASSERTION_TYPE
        return form
