"""The sessions of clients up to 2025-11-25: opening, finding and ending them."""

import asyncio
import contextvars

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.runner import serve_loop
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER, check_accept_headers
from mcp.shared.message import ServerMessageMetadata
from mcp_types import INVALID_REQUEST, JSONRPCMessage, JSONRPCRequest, JSONRPCResponse
from starlette.requests import Request
from starlette.types import Send

from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.extension.principal import owner_of
from mcp_ext_core.log import logger
from mcp_ext_core.settings import Settings
from mcp_ext_core.transports import wire
from mcp_ext_core.transports.http.reply import RefusedError, respond
from mcp_ext_core.transports.http.session import Session
from mcp_ext_core.transports.process import CANCEL_GRACE


class Sessions:
    def __init__(self, server: HostedServer, settings: Settings) -> None:
        self._server = server
        self._settings = settings
        self._open: dict[str, Session] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._context = contextvars.copy_context()

    @property
    def is_busy(self) -> bool:
        return any(session.running for session in self._open.values())

    async def post(self, request: Request, message: JSONRPCMessage, send: Send) -> None:
        opening = isinstance(message, JSONRPCRequest) and message.method == "initialize"
        opening = opening and MCP_SESSION_ID_HEADER not in request.headers
        session = self._create(request) if opening else self._find(request)
        if not isinstance(message, JSONRPCRequest):
            session.deliver(message, ServerMessageMetadata(request_context=request))
            return await respond(send, 202, headers=session.headers)
        if message.id in session.running:
            raise RefusedError(409, wire.error_reply(message.id, INVALID_REQUEST, "That request id is in flight"))
        if len(session.running) >= (limit := self._settings.limits.requests_in_flight):
            raise RefusedError(429, wire.too_many(message.id, limit))
        answer = await session.answer(request, message, send)
        if opening and not isinstance(answer, JSONRPCResponse):
            self._end(session)
        return None

    async def get(self, request: Request, send: Send) -> None:
        if not check_accept_headers(request)[1]:
            raise RefusedError.because(406, "Accept must list text/event-stream")
        await self._find(request).listen(request, send)

    async def delete(self, request: Request, send: Send) -> None:
        self._end(self._find(request))
        await respond(send, 200)

    async def close(self) -> None:
        for session in list(self._open.values()):
            self._end(session)
        if self._serving:
            await asyncio.wait(self._serving, timeout=CANCEL_GRACE)

    def _create(self, request: Request) -> Session:
        if len(self._open) >= (limit := self._settings.http.max_sessions):
            raise RefusedError.because(503, f"{limit} sessions are open (http.max_sessions)")
        session = Session(_owner(request), self._settings.http.session_idle.total_seconds(), self._end)
        self._open[session.id] = session
        task = asyncio.create_task(self._serve(session), context=self._context.copy())
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)
        return session

    def _find(self, request: Request) -> Session:
        if (session_id := request.headers.get(MCP_SESSION_ID_HEADER)) is None:
            raise RefusedError.because(400, "Bad Request: Missing session ID. Send initialize first")
        session = self._open.get(session_id)
        if session is None or session.owner != _owner(request):  # To anyone else, a session does not exist.
            raise RefusedError.because(404, "Session not found")
        return session

    def _end(self, session: Session) -> None:
        self._open.pop(session.id, None)
        session.end()

    async def _serve(self, session: Session) -> None:
        try:
            await serve_loop(self._server, session, session, lifespan_state=self._server.state, session_id=session.id)
        except Exception:
            logger.exception("A session crashed")
        finally:
            self._end(session)


def _owner(request: Request) -> object:
    user = request.scope.get("user")
    return owner_of(user.access_token) if isinstance(user, AuthenticatedUser) else None
