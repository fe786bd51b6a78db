"""Group commits: the writes that gather during one sync share the next."""

import asyncio
import random
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

Value = TypeVar("Value")
LOCK_TIMEOUT = 5.0
_BATCH = 256
_QUICK_SYNC = 0.001


async def once_unlocked(attempt: Callable[[], Value]) -> Value:
    """SQLite's own wait for a lock would stop the event loop."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        await asyncio.sleep(random.uniform(0.001, 0.01))


class Commits:
    """Statements run on the event loop, and only the sync in a thread, which would wait for the GIL after each.

    On a disk that has just synced within a millisecond, a lone write does without the thread, which takes longer.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._thread = ThreadPoolExecutor(1, "mcp-ext-tasks")
        self._waiting: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._wanted = asyncio.Event()
        self._writer = asyncio.create_task(self._write())
        self._is_disk_quick = False
        self._wants_checkpoint = False

    def submit(self, statements: Callable[[], Value]) -> "asyncio.Future[Value]":
        """`statements` may raise an error of its own, but only before it has written anything."""
        future = self._writer.get_loop().create_future()
        self._waiting.append((statements, future))
        self._wanted.set()
        return future

    def empty_the_log(self) -> None:
        """Do so after the next commit, which lets the files shrink."""
        self._wants_checkpoint = True

    def close(self) -> None:
        self._writer.cancel()
        self._thread.shutdown()
        for _, future in self._waiting:
            future.cancel()

    async def _write(self) -> None:
        while await self._wanted.wait():
            self._wanted.clear()
            while self._waiting:
                for outcome in await self._transact():
                    if not (future := self._waiting.popleft()[1]).cancelled():
                        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)

    async def _transact(self) -> list[Any]:
        """What came of each of the oldest writes."""
        connection, count = self._connection, len(self._waiting)
        try:
            await once_unlocked(lambda: connection.execute("BEGIN IMMEDIATE"))
            count = min(len(self._waiting), _BATCH)
            outcomes = [_outcome_of(self._waiting[index][0]) for index in range(count)]
            if count == 1 and self._is_disk_quick and not self._wants_checkpoint:
                self._commit()
            else:
                await self._writer.get_loop().run_in_executor(self._thread, self._commit)
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                connection.rollback()
            return [error] * count
        return outcomes

    def _commit(self) -> None:
        start = time.perf_counter()
        self._connection.commit()
        self._is_disk_quick = time.perf_counter() - start < _QUICK_SYNC
        if self._wants_checkpoint:
            self._wants_checkpoint = False
            with suppress(sqlite3.Error):  # The writes are safe in the log.
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _outcome_of(statements: Callable[[], Any]) -> Any:
    try:
        return statements()
    except sqlite3.Error:
        raise
    except Exception as error:
        return error
