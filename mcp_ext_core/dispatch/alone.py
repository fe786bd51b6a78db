"""Running a 2026-07-28 request, which brings all that is known of its client."""

from collections.abc import Mapping
from typing import Any

from mcp import MCPError
from mcp.server import Server
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, modern_error_data
from mcp.shared.dispatcher import DispatchContext, Outbound
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request

from mcp_ext_core import sdk


async def answer_alone(
    server: Server[Any],
    state: Any,
    channel: DispatchContext[Any],
    method: str,
    params: Mapping[str, Any] | None,
    standalone: Outbound | None = None,
) -> dict[str, Any]:
    """Every failure is raised as `MCPError`. `standalone` takes what is sent to the client outside the request."""
    route = classify_inbound_request({"method": method, "params": params})
    if not isinstance(route, InboundModernRoute):
        raise MCPError(route.code, route.message, route.data)
    connection = Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)
    connection.outbound = standalone or connection.outbound
    try:
        return await sdk.run_request(ServerRunner(server, connection, state), channel, method, params)
    except MCPError:
        raise
    except Exception as error:
        raise MCPError.from_error_data(modern_error_data(error)) from None
    finally:
        await sdk.close_connection(connection)
