"""Serving a stream in the era of its first request.

This is the SDK's `serve_dual_era_loop`, less a relay that costs a third of a pipelined call and a timer for each call.
"""

from collections.abc import Awaitable, Mapping
from typing import Any

from mcp import MCPError
from mcp.server.connection import Connection, NotifyOnlyOutbound
from mcp.server.runner import ServerRunner
from mcp.shared.dispatcher import DispatchContext
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp_types import UNSUPPORTED_PROTOCOL_VERSION, JSONRPCRequest
from mcp_types.version import LATEST_MODERN_VERSION

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.alone import answer_alone
from mcp_ext_core.dispatch.server import HostedServer

Params = Mapping[str, Any] | None


async def serve_stream(server: HostedServer, stream: Any, opening: JSONRPCRequest | None) -> None:
    if opening and opening.method != "initialize" and sdk.has_modern_envelope(opening.params):
        await _serve_modern(server, JSONRPCDispatcher(stream, stream))
    else:
        await sdk.serve_legacy_stream(
            server,
            stream,
            stream,
            lifespan_state=server.state,
            session_id=None,
            init_options=None,
            raise_exceptions=False,
        )


async def _serve_modern(server: HostedServer, dispatcher: JSONRPCDispatcher[Any]) -> None:
    standalone = NotifyOnlyOutbound(dispatcher)

    def on_request(channel: DispatchContext[Any], method: str, params: Params) -> Awaitable[dict[str, Any]]:
        if method == "initialize":
            reason = f"This connection speaks {LATEST_MODERN_VERSION}, which has no initialize"
            raise MCPError(UNSUPPORTED_PROTOCOL_VERSION, reason, sdk.versions_offered_for(params))
        return answer_alone(server, server.state, sdk.WithoutRequests(channel), method, params, standalone)

    async def on_notify(channel: DispatchContext[Any], method: str, params: Params) -> None:
        connection = Connection.from_envelope(LATEST_MODERN_VERSION, None, None, outbound=standalone)
        try:
            await ServerRunner(server, connection, server.state).on_notify(sdk.WithoutRequests(channel), method, params)
        finally:
            await sdk.close_connection(connection)

    await dispatcher.run(on_request, on_notify)
