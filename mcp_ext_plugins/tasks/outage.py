"""Every task meets the same outage of the store, again and again. The log has its beginning and its end."""

import logging
import time

from mcp_ext_plugins.tasks.stores.base import Store
from mcp_ext_plugins.tasks.task import Task

logger = logging.getLogger("mcp_ext.tasks")

_QUIET = 2.0
"""Longer than the pause before anything is tried again, so that a fault which lasts is one outage."""


class Outage:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_failure: float | None = None

    def report(self, error: Exception) -> None:
        if self._last_failure is None:
            logger.error("%s", error)
        self._last_failure = time.monotonic()

    async def look_for_end(self) -> None:
        """A full disk can still be read, so only a write shows it: that of a task which has already expired."""
        if (last := self._last_failure) is not None and time.monotonic() - last > _QUIET:
            await self._store.add(Task(tool="", queue="", ttl=0, stage="completed", expires=0))
            if self._last_failure == last:
                self._last_failure = None
                logger.warning("The task store works again")
