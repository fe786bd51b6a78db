"""The OAuth clients that the server knows, and how one proves who it is."""

import base64
import hmac
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote_plus

import jwt
from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from mcp_ext_plugins._files import read_text
from mcp_ext_plugins.auth import keys
from mcp_ext_plugins.auth.errors import RefusedError
from mcp_ext_plugins.auth.options import Name, Options, Scopes, Secret, SecureUrl

METHODS = ("client_secret_basic", "client_secret_post", "private_key_jwt")
ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_REQUIRED = ("iss", "sub", "aud")
_LONGEST_ASSERTION = 60 * 60 + 60
_UNGUESSABLE = 32
_GUESSES_A_MINUTE = 60


class KnownClient(Options):
    id: Name
    secret: Secret | None = None
    public_key: Path | None = None
    """A PEM file, for `private_key_jwt`."""
    jwks: SecureUrl | None = None
    """Where the client publishes its keys, for `private_key_jwt`."""
    scopes: Scopes | None = None
    """The most that its tokens may carry."""

    _keys: keys.Key | keys.KeySet | None = PrivateAttr(None)
    _wrong_guesses: deque[float] = PrivateAttr(default_factory=lambda: deque(maxlen=_GUESSES_A_MINUTE))

    @model_validator(mode="after")
    def _read_keys(self) -> Self:
        self._require_one_of("secret", "public_key", "jwks")
        if self.public_key:
            self._keys = keys.from_pem(read_text(self.public_key), private=False)
        elif self.jwks:
            self._keys = keys.KeySet(self.id, self.jwks)
        return self

    def may_have(self, scope: str) -> bool:
        return self.scopes is None or scope in self.scopes

    def has_secret(self, secret: str) -> bool:
        return self.secret is not None and hmac.compare_digest(self.secret.get_secret_value().encode(), secret.encode())

    @property
    def is_locked(self) -> bool:
        return len(self._wrong_guesses) == _GUESSES_A_MINUTE and time.monotonic() - self._wrong_guesses[0] < 60

    def note_wrong_guess(self) -> None:
        """RFC 6749 demands a defence against guessing. Long secrets have no limit, which could lock a client out."""
        if self.secret and len(self.secret) < _UNGUESSABLE:
            self._wrong_guesses.append(time.monotonic())

    async def has_signed(self, assertion: str, audiences: Sequence[str]) -> bool:
        """RFC 7523, section 3. With several audiences, another of them could pass the assertion on to us."""
        if self._keys is None:
            return False
        if isinstance(self._keys, keys.KeySet):
            claims = await self._keys.verify(assertion, _REQUIRED)
        else:
            claims = keys.verify(assertion, [self._keys], _REQUIRED)
        is_for_us = any(claims["aud"] in (audience, [audience]) for audience in audiences)
        is_short_lived = int(claims["exp"]) <= time.time() + _LONGEST_ASSERTION
        return is_for_us and is_short_lived and claims["iss"] == claims["sub"] == self.id


def _distinct(clients: list[KnownClient]) -> list[KnownClient]:
    if len({client.id for client in clients}) < len(clients):
        raise ValueError("two clients have the same id. List each once")
    return clients


KnownClients = Annotated[list[KnownClient], Field(min_length=1), AfterValidator(_distinct)]


async def identify(
    clients: Sequence[KnownClient], form: Mapping[str, str], authorization: str, audiences: Sequence[str]
) -> list[KnownClient]:
    """Those of `clients` whose credentials a token request carries: one, or one for each grant that lists it."""
    scheme, _, basic = authorization.partition(" ")
    has_basic = scheme.lower() == "basic"
    if has_basic + ("client_secret" in form) + ("client_assertion" in form) > 1:
        raise RefusedError("invalid_request", "Authenticate the client in one way only")
    if "client_assertion" in form:
        proven = await _signers(clients, form, audiences)
    else:
        pairs = _basic_pairs(basic) if has_basic else [(form.get("client_id", ""), form.get("client_secret", ""))]
        proven = _holders(clients, pairs)
    if not proven or form.get("client_id", proven[0].id) != proven[0].id:
        raise RefusedError("invalid_client", "The client is unknown, or its credentials are wrong")
    return proven


def _holders(clients: Sequence[KnownClient], pairs: Sequence[tuple[str, str]]) -> list[KnownClient]:
    """A right secret is wrong in its other spelling, or for another grant's client of that ID. That is no guess."""
    named = [client for client in clients if any(client.id == who for who, _ in pairs)]
    tried = [client for client in named if not client.is_locked]
    holders = [client for client in tried if any(client.id == who and client.has_secret(key) for who, key in pairs)]
    if holders:
        return holders
    for client in tried:
        client.note_wrong_guess()
    if len(tried) < len(named):
        fix = f"Try again in a minute, or give it a secret of {_UNGUESSABLE} characters or more"
        raise RefusedError("temporarily_unavailable", f"Too many wrong secrets came for this client. {fix}")
    return []


async def _signers(
    clients: Sequence[KnownClient], form: Mapping[str, str], audiences: Sequence[str]
) -> list[KnownClient]:
    assertion, signers = form["client_assertion"], []
    if form.get("client_assertion_type") == ASSERTION_TYPE:
        with suppress(jwt.PyJWTError):
            subject = jwt.decode(assertion, options={"verify_signature": False}).get("sub")
            for client in clients:
                with suppress(jwt.PyJWTError):
                    if client.id == subject and await client.has_signed(assertion, audiences):
                        signers.append(client)
    return signers


def _basic_pairs(encoded: str) -> list[tuple[str, str]]:
    """OAuth asks for both parts to be form-encoded, but curl and many libraries send them as they are."""
    try:
        who, _, secret = base64.b64decode(encoded).decode().partition(":")
    except ValueError:
        return []
    return [(unquote_plus(who), unquote_plus(secret)), (who, secret)]
