"""FastMCP behind its JWT verifier, with HS256, which is its quickest and what we sign with: `fastmcp_auth.py PORT`."""

import os
import sys

from fastmcp.server.auth.providers.jwt import JWTVerifier
from fastmcp_server import server

server.auth = JWTVerifier(
    public_key=os.environ["SIGNING_KEY"],
    algorithm="HS256",
    issuer="https://idp.example.com",
    audience="https://mcp.example.com/mcp",
    required_scopes=["use"],
)
server.run(transport="http", port=int(sys.argv[1]), show_banner=False, log_level="WARNING")
