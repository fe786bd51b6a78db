"""What the SDK's runner checks before a handler, checked before interceptors, which may never reach it."""

from collections.abc import Callable
from typing import Any

from mcp import MCPError
from mcp.server import Server
from mcp_types import INVALID_PARAMS
from mcp_types import methods as core
from pydantic import ValidationError

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.faults import method_not_found
from mcp_ext_core.extension.context import Context


def passes_gate(server: Server[Any], answers: Callable[[str], bool], ctx: Context) -> bool:
    """Raise for a request that the runner would refuse. Return False for a notification that it would drop."""
    method, ready = ctx.method, sdk.connection(ctx.session).initialize_accepted
    if ctx.request_id is None:
        return (ready or method == "notifications/initialized") and _is_valid_notification(server, ctx)
    if method in core.SPEC_CLIENT_METHODS:
        try:
            core.validate_client_request(method, ctx.protocol_version, ctx.params)
        except KeyError:
            raise method_not_found(method) from None
    elif ready and (entry := server.get_request_handler(method)):
        entry.params_type.model_validate(ctx.params or {}, by_name=False)
    if not ready and method not in ("initialize", "ping"):
        if not answers(method):
            raise method_not_found(method)
        raise MCPError(INVALID_PARAMS, "Received request before initialization was complete", "")
    return True


def _is_valid_notification(server: Server[Any], ctx: Context) -> bool:
    try:
        if ctx.method in core.SPEC_CLIENT_NOTIFICATION_METHODS:
            core.validate_client_notification(ctx.method, ctx.protocol_version, ctx.params)
        elif entry := server.get_notification_handler(ctx.method):
            entry.params_type.model_validate(ctx.params or {}, by_name=False)
        else:  # A request sent without an id must not reach interceptors that expect a request.
            return ctx.method not in core.SPEC_CLIENT_METHODS and server.get_request_handler(ctx.method) is None
    except (KeyError, ValidationError):
        return False
    return True
