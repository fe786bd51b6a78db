"""The client half: `call_tool` waits for a task, or the caller takes the handle."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any, ClassVar, Literal, TypeVar

import anyio
import mcp
import mcp_types as types
from mcp import MCPError
from mcp.client import ClientRequestContext
from mcp.client.extension import ClaimContext, ClientExtension, ResultClaim
from mcp.client.session import ClientSession
from mcp.shared.dispatcher import ProgressFnT
from mcp_types import CallToolResult, ErrorData, Result

from mcp_ext_core import Client
from mcp_ext_plugins.tasks import IDENTIFIER

Answer = TypeVar("Answer", bound=Result)
Value = TypeVar("Value")
_CANCEL_TIMEOUT = 2.0
_OUTAGE = 60.0


class _Handle(Result):
    task_id: str
    status: Literal["working", "input_required", "completed", "failed", "cancelled"]
    status_message: str | None = None
    created_at: datetime
    last_updated_at: datetime
    ttl_ms: int | None = None
    poll_interval_ms: int | None = None


class _Created(_Handle):
    result_type: Literal["task"]


class TaskStatus(_Handle):
    """A task, as the server last described it."""

    input_requests: types.InputRequests | None = None
    result: CallToolResult | None = None
    error: ErrorData | None = None


class _Request(types.Request[dict[str, Any], str]):
    name_param: ClassVar[str | None] = "taskId"


class _TakenError(Exception):
    """Carries a handle out of `call_tool`, which would otherwise have to end in a tool's result."""


_wants_handle: ContextVar[tuple[ClientSession, str] | None] = ContextVar("mcp_ext_wants_handle", default=None)
"""It names the call, since callbacks and servers in this process inherit it."""


class _SessionCalls:
    """The calls that need only a session, which is all that `call_tool` gives to the resolver of a handle."""

    def __init__(self, session: ClientSession, timeout: float | None = None) -> None:
        self._session = session
        self._timeout = timeout

    async def get(self, task_id: str) -> TaskStatus:
        return await self._send("tasks/get", {"taskId": task_id}, TaskStatus)

    async def update(self, task_id: str, responses: Mapping[str, types.InputResponse]) -> None:
        """Answer some or all of its `input_requests`, by their keys."""
        wire = {key: item.model_dump(by_alias=True, mode="json", exclude_none=True) for key, item in responses.items()}
        await self._send("tasks/update", {"taskId": task_id, "inputResponses": wire}, Result)

    async def cancel(self, task_id: str) -> None:
        """Ask it to stop. It is `cancelled` once it has."""
        await self._send("tasks/cancel", {"taskId": task_id}, Result)

    async def wait(self, task_id: str, progress_callback: ProgressFnT | None = None) -> CallToolResult:
        """Poll until it ends, answering through the client's callbacks. Raises `MCPError` unless it completed.

        `progress_callback` gets each new status message, with a count in place of the progress.
        """
        answered: set[str] = set()
        message, messages = None, 0
        while (task := await _through_outage(self.get, task_id)).status in ("working", "input_required"):
            if progress_callback and task.status_message not in (None, message):
                message, messages = task.status_message, messages + 1
                await progress_callback(messages, None, message)
            if new := {key: asked for key, asked in (task.input_requests or {}).items() if key not in answered}:
                for key, question in new.items():
                    await _through_outage(self.update, task_id, {key: await self._answer(key, question)})
                answered.update(new)
            else:
                await anyio.sleep(max(task.poll_interval_ms or 1000, 10) / 1000)
        if task.result is not None:
            return task.result
        raise MCPError.from_error_data(
            task.error or ErrorData(code=types.INTERNAL_ERROR, message=f"The task {task_id} was {task.status}")
        )

    async def _answer(self, key: str, question: types.InputRequest) -> types.InputResponse:
        meta = question.params.meta if question.params else None
        ctx = ClientRequestContext(session=self._session, request_id=key, meta=meta)
        if isinstance(answer := await self._session.dispatch_input_request(ctx, question), ErrorData):
            raise MCPError.from_error_data(answer)
        return answer

    async def _send(self, method: str, params: dict[str, Any], result_type: type[Answer]) -> Answer:
        return await self._session.send_request(_Request(method=method, params=params), result_type, self._timeout)


async def _through_outage(request: Callable[..., Awaitable[Value]], *arguments: object) -> Value:
    """The task goes on while its store is out of reach, so the wait does too."""
    deadline = anyio.current_time() + _OUTAGE
    while True:
        try:
            return await request(*arguments)
        except MCPError as error:
            if error.code != types.INTERNAL_ERROR or anyio.current_time() > deadline:
                raise
        await anyio.sleep(1)


class TaskCalls(_SessionCalls):
    """What `client.extension(TasksClient)` returns. A task's ID is all that another process needs to go on."""

    def __init__(self, client: mcp.Client) -> None:
        super().__init__(client.session)
        self._client = client

    async def start(
        self, name: str, arguments: dict[str, Any] | None = None, **options: Any
    ) -> TaskStatus | CallToolResult:
        """Like `call_tool`, but if the server makes a task, return that without waiting."""
        token = _wants_handle.set((self._session, name))
        try:
            return await self._client.call_tool(name, arguments, **options)
        except _TakenError as taken:
            return TaskStatus.model_validate(taken.args[0].model_dump(by_alias=True))
        finally:
            _wants_handle.reset(token)


class TasksClient(ClientExtension):
    """Declares Tasks, and makes `call_tool` wait for them."""

    identifier = IDENTIFIER

    def claims(self) -> Sequence[ResultClaim[Any]]:
        return [ResultClaim(result_type="task", model=_Created, resolve=_resolve)]

    def bind(self, client: mcp.Client) -> TaskCalls:
        return TaskCalls(client)


async def _resolve(created: _Created, context: ClaimContext) -> CallToolResult:
    if _wants_handle.get() == (context.session, context.tool_name):
        raise _TakenError(created)
    calls = _SessionCalls(context.session, context.read_timeout_seconds)
    try:
        return await calls.wait(created.task_id, Client.current_progress_callback())
    except BaseException:
        # As with any call that its caller gives up. Nobody else has the handle.
        with anyio.move_on_after(_CANCEL_TIMEOUT, shield=True), suppress(Exception):
            await calls.cancel(created.task_id)
        raise
