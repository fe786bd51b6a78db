"""The store for one machine: a SQLite file, and beside it a locked file for each process that runs tasks."""

import secrets
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from mcp_ext_plugins.tasks.stores import base
from mcp_ext_plugins.tasks.stores.base import Store, StoreError, Transition
from mcp_ext_plugins.tasks.stores.commits import LOCK_TIMEOUT, Commits, Value, once_unlocked
from mcp_ext_plugins.tasks.task import Task, now

_APPLICATION_ID = int.from_bytes(b"MCPt")
# A sync takes twice as long while the log grows, so a short log that is soon written over is the quickest.
_SETTINGS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "fullfsync=ON",
    "wal_autocheckpoint=256",
    f"journal_size_limit={2**23}",
)
_QUEUE_INDEX = "CREATE INDEX queued_tasks ON tasks (queue, id) WHERE stage='queued'"
_EXPIRED = "SELECT id FROM tasks WHERE expires <= ? LIMIT 500"
_ADVICE = {
    sqlite3.SQLITE_BUSY: "is locked by another program. Close that program",
    sqlite3.SQLITE_FULL: "is on a full disk. Free some space",
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore it from a backup, or move it away to start afresh",
    sqlite3.SQLITE_NOTADB: "is damaged, or is no task store. Move it away, or name another file",
}


def _explain(error: sqlite3.Error | OSError) -> StoreError:
    advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
    cause = error.strerror if isinstance(error, OSError) else error
    return StoreError(f"The task store {advice or f'cannot be used: {cause}. Check its disk space and permissions'}")


@asynccontextmanager
async def open_sqlite(path: Path) -> AsyncIterator[Store]:
    with ExitStack() as stack:
        try:
            path = _private_file(path)
            writer = stack.enter_context(closing(_connect(path, timeout=0)))
            await once_unlocked(lambda: _prepare(writer))
            reader = stack.enter_context(closing(_connect(path, timeout=1)))
        except (sqlite3.Error, OSError, StoreError) as error:
            raise StoreError(f"{path}: {error if isinstance(error, StoreError) else _explain(error)}") from None
        commits = stack.enter_context(closing(Commits(writer)))
        yield SqliteStore(reader, writer, commits, path.with_name(f"{path.name}-runners"))


def _private_file(path: Path) -> Path:
    """SQLite gives its other files the same permissions."""
    path = path.resolve()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return path


def _connect(path: Path | str, timeout: float, *, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False, uri=uri)


def _prepare(connection: sqlite3.Connection) -> None:
    """Nothing is written to a file that is not ours."""
    is_new = _is_new(connection)
    if is_new:
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    for setting in _SETTINGS:
        connection.execute(f"PRAGMA {setting}").fetchall()
    if is_new:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if _is_new(connection):  # Another process may have been quicker.
                stamp = (f"PRAGMA application_id={_APPLICATION_ID}", f"PRAGMA user_version={base.FORMAT}")
                for statement in (*base.SCHEMA, _QUEUE_INDEX, *stamp):
                    connection.execute(statement)


def _is_new(connection: sqlite3.Connection) -> bool:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    [(application, version, tables)] = connection.execute(query).fetchall()
    if application == _APPLICATION_ID:
        base.check_format(version)
        return False
    if application or version or tables:
        raise StoreError("This database belongs to another program. Name a new file as the task store")
    return True


def _is_locked(path: Path) -> bool:
    try:
        with closing(_connect(f"{path.as_uri()}?mode=ro", timeout=0, uri=True)) as connection:
            connection.execute("PRAGMA user_version")
    except sqlite3.Error:
        return path.exists()
    return False


class SqliteStore(Store):
    def __init__(self, reader: sqlite3.Connection, writer: sqlite3.Connection, commits: Commits, runners: Path) -> None:
        super().__init__()
        self._reader = reader
        self._writer = writer
        self._commits = commits
        self._runners = runners
        self._has_freed_pages = False

    @asynccontextmanager
    async def as_runner(self) -> AsyncIterator[str]:
        """SQLite's locks end with their process. Unlike `flock`, they do not pass to a child that a tool forks."""
        path = self._runners / secrets.token_hex(8)
        with ExitStack() as stack:
            try:
                self._runners.mkdir(mode=0o700, exist_ok=True)
                self._remove_old_locks()
                path.touch(mode=0o600)
                stack.callback(path.unlink, missing_ok=True)
                lock = stack.enter_context(closing(_connect(path, LOCK_TIMEOUT)))
                lock.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
            except (sqlite3.Error, OSError) as error:
                raise StoreError(f"{self._runners}: {_explain(error)}") from None
            yield path.name

    def _remove_old_locks(self) -> None:
        for path in self._runners.iterdir():
            with suppress(OSError):  # A young file may be about to be locked.
                if path.stat().st_mtime < time.time() - 3600 and not _is_locked(path):
                    path.unlink()

    async def dead_among(self, runners: Collection[str]) -> set[str]:
        return {runner for runner in runners if not _is_locked(self._runners / runner)}

    async def add(self, task: Task) -> None:
        row = base.to_row(task)
        await self._write(lambda: self._writer.execute(base.INSERT, row).rowcount)

    async def _change(self, task_id: str, transition: Transition) -> Task | None:
        def change() -> Task | None:
            rows = self._writer.execute(base.SELECT, (task_id,)).fetchall()
            if task := base.apply(transition, rows[0][0]) if rows else None:
                self._writer.execute(base.UPDATE, base.to_row(task))
            return task

        return await self._write(change)

    @asynccontextmanager
    async def next_queued(self, queue: str) -> AsyncIterator[str | None]:
        rows = await self._read("SELECT id FROM tasks WHERE stage='queued' AND queue=? ORDER BY id LIMIT 1", queue)
        yield rows[0][0] if rows else None

    async def remove_expired(self) -> None:
        def remove() -> None:
            self._writer.execute(f"DELETE FROM tasks WHERE id IN ({_EXPIRED})", (now(),))
            # Python steps a statement that has no columns only once, and each step frees one page.
            for _ in range(self._writer.execute("PRAGMA freelist_count").fetchall()[0][0]):
                self._writer.execute("PRAGMA incremental_vacuum(1)").close()

        cutoff, has_freed_pages = now(), False
        while await self._read(_EXPIRED, cutoff):
            await self._write(remove)
            has_freed_pages = True
        if self._has_freed_pages and not has_freed_pages:  # Not while tasks keep expiring: the log would always grow.
            await self._write(self._commits.empty_the_log)
        self._has_freed_pages = has_freed_pages

    async def _write(self, statements: Callable[[], Value]) -> Value:
        try:
            return await self._commits.submit(statements)
        except sqlite3.Error as error:
            raise _explain(error) from None

    async def _read(self, query: str, *arguments: object) -> Sequence[Any]:
        try:
            return self._reader.execute(query, arguments).fetchall()
        except sqlite3.Error as error:
            raise _explain(error) from None
