"""The store for several machines. Procrastinate has the queue, and knows which processes live.

A job only hands a queued task to a process. From then on the task depends on that process's heartbeat, exactly
like one that began there, and it is the task's record that says whether it may run again.
"""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import psycopg
from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Status
from procrastinate.schema import SchemaManager
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import AsyncConnectionPool

from mcp_ext_plugins.tasks.stores import base
from mcp_ext_plugins.tasks.stores.base import Store, StoreError, Transition
from mcp_ext_plugins.tasks.task import Task, now

logger = logging.getLogger("mcp_ext.tasks")

_SCHEMA_NAME = "mcp_ext_tasks"
_POOL_NAME = "mcp-ext-tasks"
_HEARTBEAT = 1.0
_STALLED = 5.0
_TIMEOUT = 5
_CONNECTION = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": 15_000, "keepalives_idle": 10, "keepalives_interval": 2}
# A process that freezes in a transaction must not keep a task's row locked.
_SESSION = f"-c synchronous_commit=on -c idle_in_transaction_session_timeout=30s -c lock_timeout={_TIMEOUT}s"
# Procrastinate's own heartbeat would not bring back a worker that was pruned while it could not reach the database.
_BEAT = (
    "INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE VALUES (%s)"
    " ON CONFLICT (id) DO UPDATE SET last_heartbeat = now()"
)


class _Connection(psycopg.AsyncConnection[Any]):
    """Tells our connections from those of the target, which may use psycopg too."""


def _is_about_others(record: logging.LogRecord) -> bool:
    """psycopg warns of each lost connection and each attempt at a new one, where the runner reports the outage once."""
    is_ours = any(isinstance(subject, _Connection) or subject == _POOL_NAME for subject in record.args or ())
    if is_ours:
        logger.debug("%s", record.getMessage())
    return not is_ours


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, ConnectorException) as error:
        logger.debug("PostgreSQL failed", exc_info=True)
        cause = error.__cause__ if isinstance(error, ConnectorException) else error
        reason = cause.diag.message_primary if isinstance(cause, psycopg.Error) else None
        raise StoreError(f"The task store cannot be used: {reason or 'no connection'}. Check PostgreSQL") from None


@asynccontextmanager
async def open_postgresql(url: str) -> AsyncIterator[Store]:
    try:
        given: dict[str, Any] = conninfo_to_dict(url)
    except psycopg.Error:  # Its message would quote the password.
        raise StoreError("The store is no valid URL. Write postgresql://user:password@host/database") from None
    session = f"{_SESSION} {given.get('options', '')} -c search_path={_SCHEMA_NAME}"
    address = make_conninfo("", **(_CONNECTION | given | {"options": session}))
    try:
        async with await psycopg.AsyncConnection.connect(address) as connection:
            await _prepare(connection)
    except psycopg.Error as error:
        reason = str(error).splitlines()[0]
        raise StoreError(f"The task store cannot be opened: {reason}. Check the URL, and PostgreSQL") from None
    # The pool's pauses between attempts double until it gives up, and would soon outlast the outage.
    options: dict[str, Any] = {"min_size": 1, "max_size": 8, "timeout": _TIMEOUT, "reconnect_timeout": 1}
    options |= {"name": _POOL_NAME, "connection_class": _Connection, "kwargs": {"autocommit": True}}
    logging.getLogger("psycopg.pool").addFilter(_is_about_others)
    pool = AsyncConnectionPool(address, open=False, **options)
    async with pool, App(connector=PsycopgConnector()).open_async(pool) as app:
        yield PostgresqlStore(address, pool, app)


async def _prepare(connection: psycopg.AsyncConnection[Any]) -> None:
    await connection.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [_SCHEMA_NAME])
    tables = await connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [_SCHEMA_NAME])
    if await tables.fetchall():
        [(found,)] = await (await connection.execute("SELECT version FROM store_format")).fetchall()
        return base.check_format(found)
    if await (await connection.execute("SELECT current_schema()")).fetchall() == [(None,)]:
        await connection.execute(f"CREATE SCHEMA {_SCHEMA_NAME}")
    stamp = f"CREATE TABLE store_format AS SELECT {base.FORMAT} AS version"
    for statement in (SchemaManager.get_schema(), *base.SCHEMA, stamp):
        await connection.execute(statement)
    return None


class _Heartbeat(threading.Thread):
    """In a thread, so that a tool which blocks the event loop does not make its process look dead."""

    def __init__(self, address: str, worker: int) -> None:
        super().__init__(name="mcp-ext-tasks", daemon=True)
        self.worker = worker
        self.stopping = threading.Event()
        self._address = address
        self._steady_since = self._latest = time.monotonic()

    @property
    def is_steady(self) -> bool:
        """After an outage every heartbeat is old. Only one who has been in touch all along can judge the others."""
        return self._latest - self._steady_since >= _STALLED and time.monotonic() - self._latest < 2 * _HEARTBEAT

    def run(self) -> None:
        while not self.stopping.is_set():
            with suppress(psycopg.Error), psycopg.connect(self._address, autocommit=True) as connection:
                self._steady_since = time.monotonic()
                while not self.stopping.is_set():
                    connection.execute(_BEAT, [self.worker])
                    if (beat := time.monotonic()) - self._latest > 3 * _HEARTBEAT:
                        self._steady_since = beat
                    self._latest = beat
                    self.stopping.wait(_HEARTBEAT)
            self.stopping.wait(_HEARTBEAT)


class PostgresqlStore(Store):
    def __init__(self, address: str, pool: AsyncConnectionPool[Any], app: App) -> None:
        super().__init__()
        self._address = address
        self._pool = pool
        self._jobs = app.job_manager
        self._heartbeat: _Heartbeat
        self._may_hold_a_job = False

    @asynccontextmanager
    async def as_runner(self) -> AsyncIterator[str]:
        with _explained():
            self._heartbeat = heartbeat = _Heartbeat(self._address, await self._jobs.register_worker())
        heartbeat.start()
        try:
            yield str(heartbeat.worker)
        finally:
            heartbeat.stopping.set()
            with suppress(ConnectorException, TimeoutError):  # Otherwise it is pruned in a few seconds.
                await asyncio.wait_for(self._jobs.unregister_worker(heartbeat.worker), 0.5)

    async def dead_among(self, runners: Collection[str]) -> set[str]:
        """Also hands on the jobs of the dead."""
        with _explained():
            if self._heartbeat.is_steady:
                await self._jobs.prune_stalled_workers(_STALLED)
                for job in await self._jobs.get_stalled_jobs(seconds_since_heartbeat=_STALLED):
                    with suppress(ConnectorException):  # Another process was quicker.
                        await self._jobs.retry_job(job)
        return set(runners) - {str(row[0]) for row in await self._read("SELECT id FROM procrastinate_workers")}

    async def add(self, task: Task) -> None:
        async with self._connection() as connection, connection.transaction():
            await self._save(connection, base.INSERT, task)

    async def _change(self, task_id: str, transition: Transition) -> Task | None:
        async with self._connection() as connection, connection.transaction():
            rows = await _fetch(connection, f"{base.SELECT} FOR UPDATE", [task_id])
            if task := base.apply(transition, rows[0][0]) if rows else None:
                await self._save(connection, base.UPDATE, task)
            return task

    async def _save(self, connection: psycopg.AsyncConnection[Any], statement: str, task: Task) -> None:
        await connection.execute(statement.replace("?", "%s"), base.to_row(task))
        if task.stage == "queued":
            job = Job(queue=task.queue, task_name="start", task_kwargs={"id": task.id}, lock=None, queueing_lock=None)
            await self._jobs.defer_job_async(job, connection)

    @asynccontextmanager
    async def next_queued(self, queue: str) -> AsyncIterator[str | None]:
        with _explained():
            if self._may_hold_a_job:
                for held in await self._jobs.list_jobs_async(status="doing", worker_id=self._heartbeat.worker):
                    await self._jobs.retry_job(held)
            self._may_hold_a_job = True
            job = await self._jobs.fetch_job([queue], self._heartbeat.worker)
            yield str(job.task_kwargs["id"]) if job else None
            if job:
                await self._jobs.finish_job(job, Status.SUCCEEDED, delete_job=True)
            self._may_hold_a_job = False

    async def remove_expired(self) -> None:
        expired = "SELECT id FROM tasks WHERE expires <= ? LIMIT 1000 FOR UPDATE SKIP LOCKED"
        cutoff = now()
        while await self._read(f"DELETE FROM tasks WHERE id IN ({expired}) RETURNING 1", cutoff):
            pass

    async def _read(self, query: str, *arguments: object) -> Sequence[Any]:
        async with self._connection() as connection:
            return await _fetch(connection, query, arguments)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[psycopg.AsyncConnection[Any]]:
        # anyio cancels again at every await, also in the rollback, and the pool would lose the connection for good.
        with _explained(), anyio.CancelScope(shield=True):
            try:
                async with self._pool.connection() as connection:
                    yield connection
            except psycopg.OperationalError:
                await self._pool.check()  # After a restart the others are dead too, and would each fail a request.
                raise


async def _fetch(connection: psycopg.AsyncConnection[Any], query: str, arguments: Sequence[object]) -> Sequence[Any]:
    return await (await connection.execute(query.replace("?", "%s"), arguments, binary=True)).fetchall()
