"""Calls with an access token, beside the same host with no authentication and FastMCP with its JWT verifier."""

import time
from dataclasses import replace

import jwt

from mcp_ext_plugins.auth.policy import Policy, SharedOptions
from mcp_ext_plugins.auth.tokens import Tokens

from ..calls import ADD, tool
from ..measures import rate
from ..programs import PORT, SERVERS, ours, peer
from ..rows import Row, in_both_eras

KEY = "the signing key of this benchmark, and of nothing else"
RESOURCE = "https://mcp.example.com/mcp"
USER = {"iss": "https://idp.example.com", "tenant": "acme", "sub": "ada"}
SCOPED = tool("length", "3", text="Ada")


def with_token(program, token):
    return replace(program, headers={"Authorization": f"Bearer {token}"})


our_tokens = Tokens(Policy(RESOURCE, SharedOptions(signing_key=KEY, token_lifetime=86_400), []))
their_claims = USER | {
    "aud": RESOURCE,
    "client_id": "desktop",
    "scope": "use measure",
    "exp": int(time.time()) + 86_400,
}

SERVE = ("serve", SERVERS / "server.py", "--http", PORT)
OPEN = replace(ours(*SERVE), name="mcp-ext, no authentication")
HOST = with_token(
    ours(*SERVE, "--config", SERVERS / "auth.toml", mentions=("enterprise-managed-authorization",), SIGNING_KEY=KEY),
    our_tokens.issue("desktop", USER, ["use", "measure"]),
)
FASTMCP = with_token(
    peer("FastMCP, JWTVerifier", "fastmcp_auth.py", PORT, SIGNING_KEY=KEY),
    jwt.encode(their_claims, jwt.Key.load(KEY, "HS256")),
)

ROWS = in_both_eras(
    Row("Authenticated tools/call, beside none", rate(ADD, 16), HOST, OPEN, 0.9),
    Row("A tool with scopes of its own, beside none", rate(SCOPED, 16), HOST, OPEN, 0.9),
    Row("Authenticated tools/call, beside FastMCP", rate(ADD, 16), HOST, FASTMCP, 2),
)
