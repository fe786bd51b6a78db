"""A backend beside the target, to which an extension routes requests."""

from collections.abc import Mapping
from typing import Any

from mcp import MCPError
from mcp.shared.inbound import validate_mcp_param_headers
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.results import Finished
from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.extension.context import Context


class RoutedBackend:
    """What `self.host.open_backend` returns. It serves the extensions' tools and resources too."""

    def __init__(self, server: HostedServer) -> None:
        self._server = server

    def capabilities(self, protocol_version: str) -> dict[str, Any]:
        """What it advertises to a client of that version. Nothing, while an upstream has never been reached."""
        return self._server.backend.capabilities_for(protocol_version)

    async def answer(self, ctx: Context) -> dict[str, Any]:
        """Hand over a request or notification, on the caller's own connection and with its own credentials."""
        server = self._server
        if ctx.request is not None and ctx.method == "tools/call" and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            self._check_headers(ctx.params or {}, ctx.request.headers)
        return Finished(await sdk.run_with_context(server, server.state, ctx))

    def _check_headers(self, params: Mapping[str, Any], headers: Mapping[str, str]) -> None:
        """The transport knows only the target's tools."""
        lookup = self._server.get_tool_input_schema
        schema = lookup(params["name"]) if lookup else None
        if schema and (wrong := validate_mcp_param_headers(schema, params.get("arguments") or {}, headers)):
            raise MCPError(wrong.code, wrong.message)
