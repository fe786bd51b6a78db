"""Every private name of the SDK and of FastMCP that we touch. A test fails for each when it moves."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio.lowlevel
from mcp import MCPError, ServerSession
from mcp.server import Extension, MCPServer, Server, ServerRequestContext
from mcp.server._extensions import DeclaredBinding, _Startup, result_dict
from mcp.server._extensions import _Layer as Layer
from mcp.server._lifespan import combine_state, split_state
from mcp.server._malformed import recover_request_id
from mcp.server._otel import OpenTelemetryMiddleware
from mcp.server._results import check_method_result, with_cache_hint
from mcp.server._streamable_http_modern import _is_handler_error as is_handler_error
from mcp.server._streamable_http_modern import _mcp_param_rejection as mcp_param_rejection
from mcp.server._streamable_http_modern import handle_modern_request
from mcp.server.connection import Connection
from mcp.server.mcpserver._resources import ProvidedResources, StaticResources, result_to_contents
from mcp.server.mcpserver.server import _wrap_output_schema as wrap_output_schema
from mcp.server.request_state import AESGCMRequestStateCodec, RequestStateBoundary, RequestStateSecurity
from mcp.server.runner import ServerRunner, aclose_shielded
from mcp.server.runner import _has_modern_envelope as has_modern_envelope
from mcp.server.runner import _initialize_after_modern_data as versions_offered_for
from mcp.server.runner import _NoServerRequestsDispatchContext as WithoutRequests
from mcp.server.runner import _serve_legacy_stream as serve_legacy_stream
from mcp.shared._middleware import SendMiddleware, dump_payload, dump_result, progress_params, send_through
from mcp.shared._middleware import _remove_default_nulls as remove_default_nulls
from mcp.shared._otel import extract_trace_context
from mcp.shared._per_request_error import PerRequestError
from mcp.shared.dispatcher import DispatchContext
from mcp_types import METHOD_NOT_FOUND, ErrorData

if TYPE_CHECKING:
    from fastmcp import FastMCP

__all__ = [
    "DeclaredBinding",
    "Layer",
    "OpenTelemetryMiddleware",
    "PerRequestError",
    "ProvidedResources",
    "StaticResources",
    "WithoutRequests",
    "check_method_result",
    "combine_state",
    "dump_payload",
    "dump_result",
    "extract_trace_context",
    "handle_modern_request",
    "has_modern_envelope",
    "is_handler_error",
    "mcp_param_rejection",
    "progress_params",
    "recover_request_id",
    "remove_default_nulls",
    "result_dict",
    "result_to_contents",
    "serve_legacy_stream",
    "split_state",
    "versions_offered_for",
    "with_cache_hint",
    "wrap_output_schema",
]


def low_level(server: "MCPServer[Any] | FastMCP[Any]") -> Server[Any]:
    return server._lowlevel_server if isinstance(server, MCPServer) else server._mcp_server


def allow_task_tools(server: "FastMCP[Any]") -> None:
    """FastMCP refuses to start with a `task=True` tool unless its own package runs it."""
    server._validate_task_extension_registered = anyio.lowlevel.checkpoint  # type: ignore[method-assign]


def connection(session: ServerSession) -> Connection:
    return session._connection


def run_request(
    runner: ServerRunner[Any], channel: DispatchContext[Any], method: str, params: Mapping[str, Any] | None
) -> Awaitable[dict[str, Any]]:
    """`runner.on_request` makes a cycle, which leaves a runner for one request, and all it holds, to the collector."""
    return runner._on_request(channel, method, params)


async def close_connection(connection: Connection) -> None:
    """Run what handlers have left for the connection's end. Mostly that is nothing, which needs no shield or timer."""
    if connection.exit_stack._exit_callbacks:  # type: ignore[attr-defined]
        await aclose_shielded(connection)


def has_handler_guards(server: Server[Any]) -> bool:
    """Whether SDK extensions have put middleware around the server's handlers, or `apply_extensions` an interceptor."""
    for wrapper in server._handler_wrappers:
        extensions = wrapper._extensions if isinstance(wrapper, _Startup) else ()
        if isinstance(wrapper, Layer) or any(
            type(extension).intercept_tool_call is not Extension.intercept_tool_call for extension in extensions
        ):
            return True
    return False


class _Stretched:
    def __init__(self, security: RequestStateSecurity, stretch: Callable[[float], float]) -> None:
        self._security = security
        self._stretch = stretch

    @property
    def ttl(self) -> float:
        return self._stretch(self._security.ttl)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._security, name)


def stretch_request_state(server: Server[Any], stretch: Callable[[float], float]) -> None:
    """Let `stretch` turn the server's usual lifetime of a `requestState` into that of the one being sealed."""
    for boundary in server.middleware:
        if isinstance(boundary, RequestStateBoundary) and not isinstance(boundary._security, _Stretched):
            boundary._security = _Stretched(boundary._security, stretch)  # type: ignore[assignment]


def rekey_request_state(server: Server[Any], keys: Sequence[str]) -> None:
    """Seal `requestState` with these keys, unless the server's author has written a codec."""
    for boundary in server.middleware:
        if isinstance(boundary, RequestStateBoundary) and type(boundary._security.codec) is AESGCMRequestStateCodec:
            boundary._security.codec = AESGCMRequestStateCodec(keys)


def session_on(channel: DispatchContext[Any], ctx: ServerRequestContext[Any, Any]) -> ServerSession:
    """A session for the same client. `OutgoingMiddleware` that is already in place is left behind with the old one."""
    return ServerSession(channel, ctx.session._connection, request_meta=ctx.meta)


def with_outgoing(
    ctx: ServerRequestContext[Any, Any], middleware: SendMiddleware[Any]
) -> ServerRequestContext[Any, Any]:
    """A context on which all that is sent to the client, even after the request, passes `async (message, send)`.

    Unlike the SDK's `OutgoingMiddleware` it takes no lock, so a function that waits before `send` can reorder messages.
    """
    # `copy` and `dataclasses.replace` take several times as long, which shows on every routed call.
    inner, session = object.__new__(type(ctx)), object.__new__(type(ctx.session))
    inner.__dict__, session.__dict__ = ctx.__dict__.copy(), ctx.session.__dict__.copy()
    inner.session, session._layers = session, ((middleware, ctx), *session._layers)
    return inner


def with_state(ctx: ServerRequestContext[Any, Any], state: Any) -> ServerRequestContext[Any, Any]:
    inner = object.__new__(type(ctx))  # As in `with_outgoing`.
    inner.__dict__ = ctx.__dict__.copy()
    inner.lifespan_context, inner._extension_states = split_state(state)
    return inner


def handling(view: Server[Any], target: Server[Any]) -> Callable[[ServerRequestContext[Any, Any]], Awaitable[Any]]:
    """The end of the runner's work on `view`, a view of `target`, for requests that have already passed the gate."""
    unused: Any = None  # Neither step looks at the connection.
    serialize, wrap = ServerRunner(view, unused, None)._serialize, ServerRunner(target, unused, None)._wrap

    async def handle(ctx: ServerRequestContext[Any, Any]) -> dict[str, Any]:
        if (entry := view.get_request_handler(ctx.method)) is None:
            raise MCPError(METHOD_NOT_FOUND, "Method not found", ctx.method)
        params = entry.params_type.model_validate(ctx.params or {}, by_name=False)
        if isinstance(result := await wrap(entry.handler)(ctx, params), ErrorData):
            raise MCPError.from_error_data(result)
        return serialize(ctx.method, ctx.protocol_version, result)

    return handle


async def run_with_context(server: Server[Any], state: Any, ctx: ServerRequestContext[Any, Any]) -> dict[str, Any]:
    """Run a message on a second server, keeping its session and so its connection and outgoing middleware."""
    inner = with_state(ctx, state)
    runner = ServerRunner(server, ctx.session._connection, state)
    runner._make_context = lambda *_: inner  # type: ignore[method-assign]
    handle = runner._on_notify if ctx.request_id is None else runner._on_request
    return await handle(ctx.session._request_outbound, ctx.method, ctx.params) or {}


async def send_notification(
    session: ServerSession, method: str, params: Mapping[str, Any] | None, *, standalone: bool = False
) -> None:
    """Send through any `OutgoingMiddleware`, on the request's own stream or else on the connection's."""
    channel = session._connection.outbound if standalone else session._request_outbound
    await session._notify_raw(channel, method, None if params is None else dict(params))


async def send_request(
    session: ServerSession, method: str, params: Mapping[str, Any] | None, *, standalone: bool = False
) -> dict[str, Any]:
    """Like `send_notification`. The result is as the client sent it."""
    channel = session._connection.outbound if standalone else session._request_outbound
    return await send_through(session._layers, method, params, partial(channel.send_raw_request, method))
