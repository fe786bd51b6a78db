"""Context managers that stay open in a task of their own, so that one's crash cancels nobody else."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Generic, TypeVar

import anyio

Value = TypeVar("Value")
_CANCEL_GRACE = 1.0


class Held(Generic[Value]):
    """Opens a context manager at once, and keeps it open until `close`."""

    def __init__(
        self,
        open_it: Callable[[], AbstractAsyncContextManager[Value]],
        on_failure: Callable[[BaseException], None] = lambda error: None,
    ) -> None:
        """`on_failure` hears of a failure after the start: a background task's crash, or an error on closing."""
        self._opened: asyncio.Future[Value] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._on_failure = on_failure
        self.context = contextvars.copy_context()
        """The context variables as opening left them."""
        self.failure: BaseException | None = None
        self.task = asyncio.create_task(self._hold(open_it))

    async def _hold(self, open_it: Callable[[], AbstractAsyncContextManager[Value]]) -> None:
        try:
            async with open_it() as value:
                self.context = contextvars.copy_context()
                self._opened.set_result(value)
                await self._closing.wait()
            if not self._closing.is_set():
                raise RuntimeError("its lifespan ended early")
        except BaseException as error:
            if not self._opened.done():
                self.failure = error
                self._opened.cancel()
            elif not (self._closing.is_set() and isinstance(error, asyncio.CancelledError)):
                self.failure = error
                self._on_failure(error)

    async def value(self) -> Value:
        """Wait until it is open. Raises what opening raised."""
        if not self._opened.done():
            await asyncio.wait([self._opened])
        if self._opened.cancelled():
            raise self.failure if isinstance(self.failure, Exception) else RuntimeError(repr(self.failure))
        return self._opened.result()

    async def close(self, timeout: float | None = None) -> None:
        """Let it close, and cancel it after `timeout`; at once if it is still opening."""
        self._closing.set()
        with anyio.CancelScope(shield=True):
            if self._opened.done():
                await asyncio.wait([self.task], timeout=timeout)
            if self.task.cancel():
                await asyncio.wait([self.task], timeout=timeout and _CANCEL_GRACE)


async def unless_stopped(work: Awaitable[Value], stop: asyncio.Event) -> Value | None:
    """Await `work`, but give it up when `stop` is set."""
    with anyio.CancelScope() as scope:
        watching = asyncio.create_task(stop.wait())
        watching.add_done_callback(lambda _: scope.cancel())
        try:
            return await work
        finally:
            watching.cancel()
    return None


class Shared(Generic[Value]):
    """Opens a context manager for its first user and closes it after its last, whichever tasks they run in."""

    def __init__(self, open_it: Callable[[], AbstractAsyncContextManager[Value]]) -> None:
        self._open_it = open_it
        self._held: Held[Value] | None = None
        self._closing: Held[Value] | None = None
        self._users = 0

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Held[Value]]:
        if self._closing:
            await asyncio.wait([self._closing.task])
        held = self._held = self._held or Held(self._open_it)
        self._users += 1
        try:
            await held.value()
            yield held
        finally:
            self._users -= 1
            if not self._users:
                self._held, self._closing = None, held
                await held.close()
                self._closing = None
        if isinstance(held.failure, Exception):
            raise held.failure
