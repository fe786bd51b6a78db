"""What a handler can ask of, and send to, the client of its request."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp_types import MISSING_REQUIRED_CLIENT_CAPABILITY
from pydantic import BaseModel

from mcp_ext_core import sdk

Context = ServerRequestContext[Any, Any]
CallNext = Callable[[Context], Awaitable[dict[str, Any]]]
"""Runs the rest of the chain, and returns the result as it goes on the wire."""


def client_descriptor(ctx: Context, identifier: str) -> dict[str, Any] | None:
    """What this request's client declared for an extension, or None if it did not declare it."""
    if ctx.method == "initialize":  # The session learns the capabilities only once the handshake has succeeded.
        declared = ((ctx.params or {}).get("capabilities") or {}).get("extensions")
    else:
        declared = ctx.session.client_capabilities and ctx.session.client_capabilities.extensions
    descriptor = declared.get(identifier) if isinstance(declared, Mapping) else None
    return descriptor if isinstance(descriptor, dict) else None


def require_client(ctx: Context, identifier: str) -> dict[str, Any]:
    """Like `client_descriptor`, but fail the request with -32021 if the client did not declare the extension."""
    if (descriptor := client_descriptor(ctx, identifier)) is None:
        raise MCPError(
            MISSING_REQUIRED_CLIENT_CAPABILITY,
            f"Client did not declare required extension {identifier!r}",
            {"requiredCapabilities": {"extensions": {identifier: {}}}},
        )
    return descriptor


async def notify(ctx: Context, name: str, params: BaseModel | dict[str, Any] | None = None) -> None:
    """Send a notification to this request's client, ahead of the result."""
    await sdk.send_notification(ctx.session, name, sdk.dump_payload(params))
