"""Beginning a call at once, in a way that lets it outlive its request.

Timeouts and cancel scopes bind to the asyncio task in which they are entered, so a call cannot leave its request's
task later. It needs another from its first step, with a cancel scope. Those two would double what Tasks
costs a quick call, so a call that ends without ever suspending leaves them to the next.
"""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from typing import Any

import anyio

from mcp_ext_plugins.tasks.task import Json

_LINGER = 0.05


class Carrier:
    """An asyncio task that carries on the first call to suspend in it, and ends in a moment if none does."""

    def __init__(self, loop: asyncio.AbstractEventLoop, owner: object) -> None:
        self.scope = anyio.CancelScope()
        self._loop = loop
        self._owner = owner
        self._is_lent = False
        self._closed: asyncio.Future[None] = loop.create_future()
        self._suspended: tuple[Generator[Any, Any, Json], Context, Any] | None = None
        self.task = asyncio.Task(carrying := self._carry(), loop=loop, context=Context())
        self._as_current(carrying.send, None)  # Enters the scope.

    def is_free_for(self, owner: object) -> bool:
        """Some libraries keep state by asyncio task, so two principals never share one."""
        return owner == self._owner and not (self._is_lent or self._closed.done() or self.task.cancelling())

    def begin(self, call: Awaitable[Json], context: Context) -> Json | None:
        """Return the call's result, or None if it has suspended. Then `task` will have it, or None once cancelled."""
        steps = call.__await__()
        self._is_lent = True  # The call may itself call this host.
        try:
            awaited = self._as_current(context.run, steps.send, None)
        except StopIteration as finished:
            self._is_lent = False
            return finished.value  # type: ignore[no-any-return]
        if asyncio.isfuture(awaited):
            awaited._asyncio_future_blocking = False  # As a task does on receipt, or no other could await it.
        self._suspended = steps, context, awaited
        self.close()
        return None

    def close(self) -> None:
        """Take no more calls."""
        if not self._closed.done():
            self._closed.set_result(None)

    def _as_current(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """What Python 3.12 does for an eager task, through the functions that "Extending asyncio" documents."""
        loop = self._loop
        caller: Any = asyncio.current_task(loop)
        asyncio._leave_task(loop, caller)
        asyncio._enter_task(loop, self.task)
        try:
            return step(*arguments)
        finally:
            asyncio._leave_task(loop, self.task)
            asyncio._enter_task(loop, caller)

    async def _carry(self) -> Json | None:
        with self.scope:
            return await self._resume()
        return None

    @types.coroutine
    def _resume(self) -> Generator[Any, None, Json | None]:
        error = yield from _waiting_for(None)  # Until the task's first turn.
        if not (error or self._closed.done()):
            self._loop.call_later(_LINGER, self.close)
            error = yield from _waiting_for(self._closed)
        self.close()
        if self._suspended is None:
            return None
        (steps, context, awaited), self._suspended = self._suspended, None
        if error and asyncio.isfuture(awaited) and awaited.cancel(*error.args[:1]):  # As a task would have done.
            error = None
        try:
            while True:
                error = error or (yield from _waiting_for(awaited))
                awaited = context.run(steps.throw, error) if error else context.run(steps.send, None)
                error = None
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]


def _waiting_for(awaited: Any) -> Generator[Any, None, BaseException | None]:
    """Have the task wait for a future, or else for its next turn. Return what it throws in, if anything."""
    if asyncio.isfuture(awaited):
        awaited._asyncio_future_blocking = True  # As `await` does.
    try:
        yield awaited
    except (Exception, asyncio.CancelledError) as error:
        return error
    return None
