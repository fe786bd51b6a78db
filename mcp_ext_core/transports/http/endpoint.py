"""The `/mcp` endpoint: reads a request, and passes it to the code for its protocol era."""

from collections.abc import Callable

from mcp.server.streamable_http import check_accept_headers
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp_types import DEFAULT_NEGOTIATED_VERSION, JSONRPCMessage
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.settings import Settings
from mcp_ext_core.transports import wire
from mcp_ext_core.transports.http.reply import RefusedError, respond
from mcp_ext_core.transports.http.sessions import Sessions
from mcp_ext_core.transports.http.stateless import Stateless
from mcp_ext_core.transports.process import drain

RefusalOf = Callable[[Request, JSONRPCMessage], Response | None]
"""Lets authentication answer with an HTTP status for what a message asks, without parsing the body again."""


class Endpoint:
    def __init__(self, server: HostedServer, settings: Settings, refusal_of: RefusalOf | None = None) -> None:
        self._refusal_of = refusal_of
        self._server = server
        self._settings = settings
        self._stateless = Stateless(server)
        self._sessions = Sessions(server, settings)
        self._last_accepted: tuple[str, str | None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._serve(Request(scope, receive), send)
        except RefusedError as refusal:
            await respond(send, refusal.status, wire.encode(refusal.reply), refusal.headers)
        except ClientDisconnect:
            await respond(send, 400)  # Nobody reads it, but middleware may insist on a response.

    async def _serve(self, request: Request, send: Send) -> None:
        # `request.headers` would search the list for each name. As there, the first of a name counts.
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(request.scope["headers"])
        }
        version = headers.get(MCP_PROTOCOL_VERSION_HEADER, DEFAULT_NEGOTIATED_VERSION)
        is_modern = version not in HANDSHAKE_PROTOCOL_VERSIONS
        has_sessions = not is_modern and not self._settings.http.stateless
        if request.method == "POST":
            message, body = await self._read(request, headers)
            if self._refusal_of and (refusal := self._refusal_of(request, message)):
                await refusal(request.scope, request.receive, send)
            elif has_sessions:
                await self._sessions.post(request, message, send)
            elif is_modern:
                await self._stateless.post(request, headers, message, body, send)
            else:
                await self._stateless.post_handshake_era(request, message, version, send)
        elif has_sessions and request.method == "GET":
            await self._sessions.get(request, send)
        elif has_sessions and request.method == "DELETE":
            await self._sessions.delete(request, send)
        else:
            raise RefusedError.because(405, "Method Not Allowed", allow="GET, POST, DELETE" if has_sessions else "POST")

    async def _read(self, request: Request, headers: dict[str, str]) -> tuple[JSONRPCMessage, bytes]:
        if (kinds := (headers.get("content-type", ""), headers.get("accept"))) != self._last_accepted:
            # A web page can post text/plain to any address without asking, but not this.
            if kinds[0].partition(";")[0].strip().lower() != "application/json":
                raise RefusedError.because(415, "Content-Type must be application/json")
            if not all(check_accept_headers(request)):
                raise RefusedError.because(406, "Accept must list both application/json and text/event-stream")
            self._last_accepted = kinds
        limit, size, chunks = self._settings.limits.message_size, 0, []
        declared = headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise RefusedError(413, wire.too_large(limit))
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise RefusedError(413, wire.too_large(limit))
            chunks.append(chunk)
        try:
            return wire.decode(body := b"".join(chunks)), body
        except wire.MalformedError as error:
            raise RefusedError(400, error.reply) from None

    async def close(self) -> None:
        """Give running requests `limits.drain` to finish, then end them, and all streams and sessions."""

        def is_busy() -> bool:
            return self._stateless.is_busy or self._sessions.is_busy or self._server.notifications_running > 0

        await drain(is_busy, self._settings.limits)
        self._stateless.close()
        await self._sessions.close()
