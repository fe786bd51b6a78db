"""Requests that stand alone: all of 2026-07-28, and those of older clients where sessions are off."""

from collections.abc import Mapping

import anyio
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, modern_error_data
from mcp.shared.inbound import (
    ERROR_CODE_HTTP_STATUS,
    X_MCP_HEADER_KEY,
    InboundModernRoute,
    classify_inbound_request,
    find_duplicated_routing_header,
)
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from mcp_types import (
    CONNECTION_CLOSED,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)
from pydantic_core import to_json
from starlette.requests import Request
from starlette.types import Message, Send

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.exchange import Exchange
from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.transports import wire
from mcp_ext_core.transports.http.reply import Reply, respond

_HEADER_MARK = X_MCP_HEADER_KEY.encode()


class Stateless:
    def __init__(self, server: HostedServer) -> None:
        self._server = server
        self._running: dict[anyio.CancelScope, str] = {}

    @property
    def is_busy(self) -> bool:
        return any(method != "subscriptions/listen" for method in self._running.values())

    def close(self) -> None:
        for scope in self._running:
            scope.cancel()

    async def post(
        self, request: Request, headers: Mapping[str, str], message: JSONRPCMessage, body: bytes, send: Send
    ) -> None:
        if isinstance(message, JSONRPCRequest) and (route := self._route(request, headers, message)):
            connection = Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)
            return await self._answer(request, message, connection, route, send)

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        # A notification, or a request to refuse: neither is frequent, so the SDK's slower path serves them.
        server = self._server
        return await sdk.handle_modern_request(server, None, False, server.state, request.scope, replay, send)

    async def post_handshake_era(self, request: Request, message: JSONRPCMessage, version: str, send: Send) -> None:
        connection = Connection.from_envelope(version, None, None)
        if isinstance(message, JSONRPCRequest):
            return await self._answer(request, message, connection, None, send)
        await respond(send, 202)
        if isinstance(message, JSONRPCNotification):
            exchange = Exchange(None, connection.notify, None, ServerMessageMetadata(request_context=request))
            runner = ServerRunner(self._server, connection, self._server.state)
            await runner.on_notify(exchange, message.method, message.params)
            await sdk.close_connection(connection)
        return None

    def _route(
        self, request: Request, headers: Mapping[str, str], message: JSONRPCRequest
    ) -> InboundModernRoute | None:
        if len(headers) < len(request.scope["headers"]) and find_duplicated_routing_header(request.headers.items()):
            return None
        declared = self._server.get_method(message.method)
        name_param = declared.name_param if declared else None
        route = classify_inbound_request(vars(message), headers=headers, name_param=name_param)
        return route if isinstance(route, InboundModernRoute) else None

    def _may_repeat_arguments_in_headers(self, call: JSONRPCRequest) -> bool:
        """Searching a tool's schema as text is far quicker than the SDK's two walks through it."""
        if call.method != "tools/call":
            return False
        try:
            return _HEADER_MARK in to_json(self._server.get_tool_input_schema(call.params["name"]))  # type: ignore[misc,index]
        except Exception:  # The SDK's check deals with a missing name, and with a missing or failing lookup.
            return True

    async def _answer(
        self,
        request: Request,
        call: JSONRPCRequest,
        connection: Connection,
        route: InboundModernRoute | None,
        send: Send,
    ) -> None:
        answer: JSONRPCResponse | JSONRPCError | None = None
        scope = anyio.CancelScope()
        self._running[scope] = call.method
        try:
            # From 2026-07-28, closing the response is how a client cancels.
            with Reply(request.receive, send, on_disconnect=scope.cancel) as reply:
                with scope:
                    answer = await self._run(request, call, connection, route, reply)
                answer = answer or wire.error_reply(call.id, CONNECTION_CLOSED, "Connection closed")
                status = 200
                if route and isinstance(answer, JSONRPCError) and not sdk.is_handler_error(answer, call, route):
                    status = ERROR_CODE_HTTP_STATUS.get(answer.error.code, 200)
                await reply.finish(answer, status)
        finally:
            del self._running[scope]
            await sdk.close_connection(connection)

    async def _run(
        self,
        request: Request,
        call: JSONRPCRequest,
        connection: Connection,
        route: InboundModernRoute | None,
        reply: Reply,
    ) -> JSONRPCResponse | JSONRPCError:
        server = self._server
        if route and self._may_repeat_arguments_in_headers(call):
            rejection = await sdk.mcp_param_rejection(server, request, call, route, server.state)
            if rejection:
                return wire.error_reply(call.id, rejection.code, rejection.message)
        metadata = ServerMessageMetadata(request_context=request)
        exchange = Exchange(call.id, reply.notify, progress_token_from_params(call.params), metadata)
        try:
            result = await sdk.run_request(
                ServerRunner(server, connection, server.state), exchange, call.method, call.params
            )
            return JSONRPCResponse(jsonrpc="2.0", id=call.id, result=result)
        except Exception as error:
            return JSONRPCError(jsonrpc="2.0", id=call.id, error=modern_error_data(error))
