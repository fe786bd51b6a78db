"""What the stores have in common: one table, its queries, and the way a transition is applied."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, NamedTuple

from mcp import MCPError
from mcp_types import INVALID_PARAMS
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from mcp_ext_core import HostError
from mcp_ext_plugins.tasks.task import ID_PATTERN, Stage, Task, now

FORMAT = 1
Transition = Callable[[Task], bool]

# `record` is the whole task. The other columns repeat what queries need.
SCHEMA = (
    "CREATE TABLE tasks (id TEXT PRIMARY KEY, queue TEXT NOT NULL, stage TEXT NOT NULL, runner TEXT,"
    " is_signalled BOOLEAN NOT NULL, revision BIGINT NOT NULL, expires BIGINT, record BYTEA NOT NULL)",
    "CREATE INDEX tasks_by_expiry ON tasks (expires)",
    "CREATE INDEX signalled_tasks ON tasks (runner) WHERE is_signalled",
)
INSERT = (
    "INSERT INTO tasks (queue, stage, runner, is_signalled, revision, expires, record, id) VALUES (?,?,?,?,?,?,?,?)"
)
UPDATE = "UPDATE tasks SET queue=?, stage=?, runner=?, is_signalled=?, revision=?, expires=?, record=? WHERE id=?"
SELECT = "SELECT record FROM tasks WHERE id=?"

_RECORD = TypeAdapter(Task)
_is_id = re.compile(ID_PATTERN).fullmatch
_PAGE = 200


class StoreError(HostError):
    """Clients see the message too, so it names no path, address or password."""


class Unfinished(NamedTuple):
    id: str
    queue: str
    stage: Stage
    runner: str | None


def to_row(task: Task) -> tuple[Any, ...]:
    try:
        record = _RECORD.dump_json(task)
        if task.call or task.questions or task.answers:  # What just fits a message may be too deep inside a record.
            from_json(record)
    except ValueError:
        raise MCPError(INVALID_PARAMS, "A task cannot hold this: it is nested too deeply, or is not JSON") from None
    return task.queue, task.stage, task.runner, task.is_signalled, task.revision, task.expires, record, task.id


def from_record(record: bytes) -> Task:
    try:
        return _RECORD.validate_json(record)
    except ValidationError:
        raise StoreError("A record in the task store is damaged. Restore the store from a backup") from None


def apply(transition: Transition, record: bytes) -> Task | None:
    """The record after the transition, or None if that changed nothing."""
    if not transition(task := from_record(record)):
        return None
    task.revision += 1
    task.updated = max(now(), task.updated)
    return task


def check_format(found: int) -> None:
    if found != FORMAT:
        raise StoreError(f"The task store has format {found}, but this mcp-ext reads format {FORMAT}. Upgrade mcp-ext")


class Store(ABC):
    """A write has reached the disk when it returns. Every failure is a `StoreError`."""

    def __init__(self) -> None:
        self._watchers: dict[str, set[asyncio.Event]] = {}

    @abstractmethod
    def as_runner(self) -> AbstractAsyncContextManager[str]:
        """Yield a new name, under which others can tell that this process lives."""

    @abstractmethod
    async def dead_among(self, runners: Collection[str]) -> set[str]: ...

    @abstractmethod
    async def add(self, task: Task) -> None: ...

    @abstractmethod
    def next_queued(self, queue: str) -> AbstractAsyncContextManager[str | None]:
        """Yield the ID of a task to `start`. It comes up again if the block fails or the process dies in it."""

    @abstractmethod
    async def remove_expired(self) -> None: ...

    @abstractmethod
    async def _change(self, task_id: str, transition: Transition) -> Task | None: ...

    @abstractmethod
    async def _read(self, query: str, *arguments: object) -> Sequence[Any]: ...

    async def change(self, task_id: str, transition: Transition) -> Task | None:
        """Apply a transition atomically. None if it changed nothing, or there is no such task."""
        if task := await self._change(task_id, transition):
            for event in self._watchers.get(task_id, ()):
                event.set()
        return task

    @contextmanager
    def watching(self, task_ids: Collection[str]) -> Iterator[asyncio.Event]:
        """An event for this process's own changes. Those of others show in `revisions`."""
        event = asyncio.Event()
        for task_id in task_ids:
            self._watchers.setdefault(task_id, set()).add(event)
        try:
            yield event
        finally:
            for task_id in task_ids:
                self._watchers[task_id].remove(event)
                if not self._watchers[task_id]:
                    del self._watchers[task_id]

    async def get(self, task_id: str) -> Task | None:
        """`task_id` may be any text."""
        if not (_is_id(task_id) and (rows := await self._read(SELECT, task_id))):
            return None
        task = from_record(rows[0][0])
        return task if task.expires is None or task.expires > now() else None

    async def revisions(self, task_ids: Collection[str]) -> dict[str, int]:
        marks = ",".join("?" * len(task_ids))
        return dict(await self._read(f"SELECT id, revision FROM tasks WHERE id IN ({marks})", *task_ids))

    async def signalled(self, runner: str) -> list[str]:
        return [row[0] for row in await self._read("SELECT id FROM tasks WHERE is_signalled AND runner=?", runner)]

    async def unfinished(self) -> list[Unfinished]:
        rows = await self._read("SELECT id, queue, stage, runner FROM tasks WHERE expires IS NULL")
        return list(map(Unfinished._make, rows))

    async def newest_first(self, stage: Stage | None) -> AsyncGenerator[Task, None]:
        query = f"SELECT id FROM tasks WHERE id < ? AND stage LIKE ? ORDER BY id DESC LIMIT {_PAGE}"
        last = "g"
        while page := await self._read(query, last, stage or "%"):
            for (last,) in page:
                if task := await self.get(last):
                    yield task
