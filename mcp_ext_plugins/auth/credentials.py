"""A client's credentials at one authorization server."""

import time
import uuid
from pathlib import Path
from typing import Self

import jwt
from pydantic import PrivateAttr, model_validator

from mcp_ext_plugins._files import read_text
from mcp_ext_plugins.auth import keys
from mcp_ext_plugins.auth.options import Name, Options, Secret, SecureUrl

_ASSERTION_SECONDS = 120


class Credentials(Options):
    issuer: SecureUrl | None = None
    """The only authorization server that is sent these credentials, whatever an MCP server asks for."""
    id: Name | None = None
    secret: Secret | None = None
    private_key: Secret | None = None
    """In PEM."""
    private_key_file: Path | None = None
    key_id: Name | None = None

    _key: keys.Key = PrivateAttr()

    @model_validator(mode="after")
    def _read_key(self) -> Self:
        if self.private_key_file:
            self._key = keys.from_pem(read_text(self.private_key_file), private=True)
        elif self.private_key:
            self._key = keys.from_pem(self.private_key.get_secret_value(), private=True)
        return self

    def require_complete(self) -> None:
        if self.issuer is None or self.id is None:
            raise ValueError("give id, and issuer: the URL of the authorization server that knows this client")
        self._require_one_of("secret", "private_key", "private_key_file")

    async def assertion_for(self, audience: str) -> str:
        """For `private_key_jwt` (RFC 7523, section 2.2)."""
        now = int(time.time())
        claims = {"iss": self.id, "sub": self.id, "aud": audience, "iat": now, "exp": now + _ASSERTION_SECONDS}
        headers = {"kid": self.key_id} if self.key_id else None
        key = jwt.Key.load(self._key.value, self._key.algorithms[0])
        return jwt.encode(claims | {"jti": str(uuid.uuid4())}, key, headers=headers)
