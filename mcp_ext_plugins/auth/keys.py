"""Other parties' keys: reading them, keeping up with them, and verifying what they signed."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from mcp_ext_plugins.auth.documents import ProviderError, discover, exchange
from mcp_ext_plugins.auth.errors import RefusedError

logger = logging.getLogger("mcp_ext.auth")

_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_BY_CURVE = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
ALGORITHMS = (*_RSA, *_BY_CURVE.values(), "EdDSA")

_CLOCK_SKEW = 60
_FRESH_FOR = 5 * 60
_USABLE_FOR = 60 * 60
"""While the provider is down. Any longer, and a key that it withdrew could be trusted without end."""
_PAUSE = 5


class Key(NamedTuple):
    value: Any
    algorithms: Sequence[str]
    id: str | None = None


def algorithms_of(public_key: object) -> Sequence[str]:
    """Empty for a shared secret, or for a key that is too weak."""
    if isinstance(public_key, rsa.RSAPublicKey) and public_key.key_size >= 2048:
        return _RSA
    if isinstance(public_key, ec.EllipticCurvePublicKey) and public_key.curve.name in _BY_CURVE:
        return [_BY_CURVE[public_key.curve.name]]
    return ["EdDSA"] if isinstance(public_key, ed25519.Ed25519PublicKey) else []


def from_pem(pem: str, *, private: bool) -> Key:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        data = pem.strip().encode()
        key: Any = (
            serialization.load_pem_private_key(data, None) if private else serialization.load_pem_public_key(data)
        )
        if algorithms := algorithms_of(key.public_key() if private else key):
            return Key(key, algorithms)
    kind = "private key with no password" if private else "public key"
    raise ValueError(f"the key must be a PEM {kind}: RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519")


def verify(token: str, keys: Sequence[Key], required: Sequence[str]) -> dict[str, Any]:
    """The claims, if one of `keys` signed them and they are valid now. The caller checks issuer and audience."""
    header = jwt.get_unverified_header(token)
    if header.get("alg") not in ALGORITHMS:
        raise jwt.InvalidAlgorithmError(f"Its alg must be one of {' '.join(ALGORITHMS)}")
    for key in keys:
        if header["alg"] in key.algorithms and key.id in (None, header.get("kid", key.id)):
            with suppress(jwt.InvalidSignatureError):
                options: Any = {"require": ["exp", *required], "verify_aud": False}
                claims = jwt.decode(token, jwt.Key.load(key.value, header["alg"]), options=options, leeway=_CLOCK_SKEW)
                if int(claims["exp"]) <= time.time():  # The leeway is for a signer whose clock is ahead, not for this.
                    raise jwt.ExpiredSignatureError("Signature has expired")
                return claims
    raise jwt.InvalidSignatureError("No trusted key signed it")


class KeySet:
    """A published JWK set. It is fetched when it is old or has no key for a token, with a pause after a vain try."""

    def __init__(self, issuer: str, url: str | None) -> None:
        """Without `url`, the issuer's metadata names it."""
        self._issuer = issuer
        self._url = url
        self._keys: list[Key] = []
        self._fetched = self._paused_until = -math.inf
        self._is_down = False
        self._fetching = asyncio.Lock()

    async def verify(self, token: str, required: Sequence[str]) -> dict[str, Any]:
        with suppress(jwt.InvalidSignatureError):
            return verify(token, self._younger_than(_FRESH_FOR), required)
        seen = self._fetched
        async with self._fetching:
            if fetches := self._fetched == seen and monotonic() >= self._paused_until:
                await self._fetch()
            try:
                return verify(token, self._younger_than(_USABLE_FOR), required)
            except jwt.InvalidSignatureError:
                if fetches:
                    self._paused_until = monotonic() + _PAUSE
                if self._is_down:
                    raise RefusedError("temporarily_unavailable", "The signer's keys cannot be fetched") from None
                raise

    def _younger_than(self, seconds: float) -> list[Key]:
        return self._keys if monotonic() - self._fetched < seconds else []

    async def _fetch(self) -> None:
        try:
            url = self._url or await discover(self._issuer, "jwks_uri")
            status, document = await exchange("GET", url)
            if status != 200 or not isinstance(document.get("keys"), list):
                raise ProviderError(f"{url} answered {status} with no JWK set")
            self._keys, self._fetched, self._is_down = list(_signing_keys(document["keys"])), monotonic(), False
        except ProviderError as error:
            logger.warning("Cannot fetch the keys of %s: %s", self._issuer, error)
            self._is_down, self._paused_until = True, monotonic() + _PAUSE


def _signing_keys(published: list[Any]) -> Iterator[Key]:
    for member in published:
        if isinstance(member, dict) and member.get("use", "sig") == "sig":
            with suppress(jwt.PyJWTError, TypeError, ValueError):  # A kind that we cannot read spoils no other key.
                key = jwt.PyJWK(member)
                algorithms = [name for name in algorithms_of(key.key) if member.get("alg", name) == name]
                yield Key(key.key, algorithms, key.key_id)
