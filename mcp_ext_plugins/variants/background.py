"""Work that must not hold up the message that caused it."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any

from mcp_ext_plugins.variants.protocol import logger


class Background:
    """Unlike in a task group, one client's failure cancels nobody else's work."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, Any], context: Context | None = None) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work, context=context))
        task.add_done_callback(self._settle)
        return task

    def _settle(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.warning("Work for a variant failed: %r", error)

    async def aclose(self) -> None:
        if running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running)
