"""How an extension authenticates HTTP."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from mcp.server.auth.provider import AccessToken
from mcp_types import JSONRPCRequest
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.routing import BaseRoute


@dataclass(frozen=True)
class Authentication:
    """What `Extension.authentication` returns. The host puts everything that it serves over HTTP behind it."""

    authenticate: Callable[[HTTPConnection], Awaitable[AccessToken | Response]]
    """Says who is asking, or refuses. The claims `iss`, `tenant` and `sub` become the principal.

    It may return the same token again, but must not change it meanwhile.
    """
    authorize: Callable[[AccessToken, JSONRPCRequest], Response | None] | None = None
    """May refuse an MCP request with an HTTP response. It misses calls that a task runs later: a guard sees those."""
    open_routes: Sequence[BaseRoute] = ()
    """Served to anyone, such as a token endpoint."""
    public_url: str | None = None
    """Where clients reach the server. Its host and origin are allowed."""
