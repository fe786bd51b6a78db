"""An identity provider on loopback: it publishes keys, and exchanges ID tokens for identity assertions (ID-JAGs)."""

import json
import time
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.hosts import listening

JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
CLIENT_ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"
CLIENT = ("desktop", "the desktop's secret: 100% +real")
"""The ID and secret of the client at an MCP server, which assertions are issued for."""
CLIENT_AT_PROVIDER = ("desktop-at-provider", "another secret")
http = httpx2.Client(timeout=60, limits=httpx2.Limits(max_keepalive_connections=0))
"""Shared, since making a client costs more than most tests."""


@contextmanager
def identity_provider():
    provider = IdentityProvider()
    with listening(provider.app, "") as provider.issuer:
        yield provider


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def sign(claims, key, algorithm="ES256", headers=None):
    """A JWT with exactly these claims, which PyJWT's own `encode` would check first."""
    bound = None if algorithm == "none" else jwt.Key.load(key, algorithm)
    return jwt.PyJWS().encode(json.dumps(claims).encode(), bound, algorithm, headers)


def origin_of(url):
    return "{}://{}".format(*urlsplit(url))


class IdentityProvider:
    issuer: str

    def __init__(self):
        self.keys = {}
        """What it publishes, by key ID. The last one signs."""
        self.key_fetches = 0
        self.exchanges = []
        """The form of each token exchange."""
        self.client_keys = {}
        """The public keys of the client, by key ID, for `private_key_jwt`."""
        self.is_down = False
        self._users = {}
        self.rotate()
        self.app = Starlette(
            routes=[
                Route("/.well-known/openid-configuration", self._describe),
                Route("/keys", self._publish_keys),
                Route("/token", self._exchange, methods=["POST"]),
            ]
        )

    @property
    def jwks(self):
        return f"{self.issuer}/keys"

    def rotate(self, key=None):
        """Sign with a new key from now on."""
        self.keys[str(uuid.uuid4())] = key or new_key()

    def sign_in(self, subject="ada", **claims):
        """An ID token. `claims`, such as `tenant` and `scope`, go into the assertions that it buys."""
        self._users[id_token := str(uuid.uuid4())] = {"sub": subject, **claims}
        return id_token

    def assertion(self, server, /, *, header=None, key=None, algorithm="ES256", **claims):
        """An ID-JAG for the MCP server whose resource is `server`. A claim or header that is None is left out."""
        now, (key_id, own_key) = int(time.time()), [*self.keys.items()][-1]
        usual = {"iss": self.issuer, "sub": "ada", "aud": origin_of(server), "resource": server, "client_id": CLIENT[0]}
        payload = usual | {"jti": str(uuid.uuid4()), "iat": now, "exp": now + 300} | claims
        headers = {"typ": "oauth-id-jag+jwt", "kid": key_id} | (header or {})
        if headers["kid"] is None:
            del headers["kid"]
        payload = {name: value for name, value in payload.items() if value is not None}
        return sign(payload, key or own_key, algorithm, headers)

    def access_token(self, url, server=None, /, **claims):
        """Buy a token at the host that listens at `url`, whose resource is `server` if that differs."""
        form = {"grant_type": JWT_BEARER, "assertion": self.assertion(server or url, **claims)}
        reply = http.post(f"{origin_of(url)}/oauth/token", data=form, auth=CLIENT)
        assert reply.status_code == 200, reply.text
        return reply.json()["access_token"]

    async def _describe(self, request):
        return JSONResponse(
            {
                "issuer": self.issuer,
                "jwks_uri": self.jwks,
                "token_endpoint": f"{self.issuer}/token",
                "authorization_endpoint": f"{self.issuer}/authorize",
                "response_types_supported": ["code"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["ES256"],
            }
        )

    async def _publish_keys(self, request):
        self.key_fetches += 1
        if self.is_down:
            return JSONResponse({}, 503)
        return JSONResponse({"keys": [{"kid": key_id, **_public_jwk(key)} for key_id, key in self.keys.items()]})

    def _is_from_the_client(self, form):
        if form.get("client_assertion_type") != CLIENT_ASSERTION:
            return (form.get("client_id"), form.get("client_secret")) == CLIENT_AT_PROVIDER
        header, client = jwt.get_unverified_header(assertion := form["client_assertion"]), CLIENT_AT_PROVIDER[0]
        expected = {"issuer": client, "subject": client, "audience": f"{self.issuer}/token"}
        try:
            key = jwt.Key.load(self.client_keys[header.get("kid")], header["alg"])
            return bool(jwt.decode(assertion, key, options={"require": ["exp", "jti"]}, **expected))
        except (KeyError, jwt.PyJWTError):
            return False

    async def _exchange(self, request):
        self.exchanges.append(form := dict(await request.form()))
        if not self._is_from_the_client(form):
            return JSONResponse({"error": "invalid_client"}, 401)
        user = self._users.get(form["subject_token"])
        if user is None or form["requested_token_type"] != f"{TOKEN_TYPE}id-jag":
            return JSONResponse({"error": "invalid_grant", "error_description": "Sign in again"}, 400)
        assertion = self.assertion(form["resource"], aud=form["audience"], **user)
        return JSONResponse(
            {"issued_token_type": f"{TOKEN_TYPE}id-jag", "access_token": assertion, "token_type": "N_A"}
        )


def _public_jwk(key):
    algorithm = jwt.get_algorithm_by_name("ES256" if isinstance(key, ec.EllipticCurvePrivateKey) else "RS256")
    return algorithm.to_jwk(key.public_key(), as_dict=True)
