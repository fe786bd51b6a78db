"""This process's share of the tasks: making them, passing on their clients' wishes, and draining."""

import asyncio
import contextvars
from collections.abc import Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR

from mcp_ext_core import principal
from mcp_ext_plugins.tasks.call import LiveCall
from mcp_ext_plugins.tasks.eager import Carrier
from mcp_ext_plugins.tasks.outage import Outage
from mcp_ext_plugins.tasks.run import Run
from mcp_ext_plugins.tasks.slots import Slots
from mcp_ext_plugins.tasks.stores.base import Store, StoreError, Transition
from mcp_ext_plugins.tasks.task import Task

if TYPE_CHECKING:
    from mcp_ext_plugins.tasks.extension import Tasks

_STOPPED = "The server stopped before the task had finished"
_STOP_GRACE = 0.5
_SYNC_WAIT = 0.05


class Runner:
    def __init__(
        self, options: "Tasks", store: Store, name: str, shared_queue: str | None, modes: Mapping[str, str]
    ) -> None:
        """Without a shared queue, what is queued here runs here or not at all."""
        self.loop = asyncio.get_running_loop()
        self.host = options.host
        self.store = store
        self.outage = Outage(store)
        self.name = name
        self.modes = modes
        self.ttl = options.ttl.total_seconds()
        self.slow_after = options.slow_after.total_seconds()
        self.queue = shared_queue or name
        self.is_shared = shared_queue is not None
        self.is_draining = False
        self.slots = Slots(options.max_running)
        self.runs: dict[str, Run] = {}
        """From before a record names this process until after it has ceased to."""
        self.queued: dict[str, Run | None] = {}
        """Our queue as last seen. A call that came in here has its run ready, with the caller's own credentials."""
        self.storing: set[str] = set()
        self.has_queued = asyncio.Event()
        self._options = options
        self._limit = options.max_running + options.max_queued
        self._background: set[asyncio.Task[None]] = set()
        self._carrier: Carrier | None = None

    def free_carrier(self) -> Carrier:
        owner = principal()
        if not (self._carrier and self._carrier.is_free_for(owner)):
            if self._carrier:
                self._carrier.close()
            self._carrier = Carrier(self.loop, owner)
        return self._carrier

    async def submit(self, call: LiveCall, carrier: Carrier | None = None) -> Task:
        """Make a task of a call, and return it once it is on disk. One under way in a carrier needs a free slot."""
        if len(self.runs) + len(self.queued) >= self._limit:
            raise MCPError(INTERNAL_ERROR, f"{self._limit} tasks are unfinished (max_running + max_queued). Try later")
        tool = call.params["name"]
        task = Task(tool=tool, owner=principal(), queue=self.queue, ttl=round(self.ttl * 1000))
        is_queued = self.slots.are_all_taken
        if self.is_shared and tool in self._options.rerun:
            task.max_runs = self._options.max_runs
        if self.is_shared and (is_queued or task.max_runs > 1):
            task.call = call.to_stored()
        run = Run(self, task.id, call, carrier)
        if is_queued:
            task.runner = None if self.is_shared else self.name
        else:
            await self.slots.take(run)
            task.start(self.name)
        task.message = call.progress.message
        (self.queued if is_queued else self.runs)[task.id] = run
        self.storing.add(task.id)
        stored = self.loop.create_future()
        self.spawn(self._store_and_run(run, task, stored), call.context)
        await stored
        return task

    async def _store_and_run(self, run: Run, task: Task, stored: "asyncio.Future[None]") -> None:
        """Apart from the request, which may be cancelled while the record is on its way."""
        try:
            await self.store.add(task)
        except Exception as error:
            run.patience.withdraw()  # A call that is under way will put its questions to the client after all.
            self.queued.pop(task.id, None)
            self.forget(run)
            if isinstance(error, StoreError):
                self.outage.report(error)
            if not stored.cancelled():
                stored.set_exception(error)
            return
        finally:
            self.storing.remove(task.id)
        if stored.cancelled():
            run.stop()
        else:
            stored.set_result(None)
        if task.stage == "queued":
            self.has_queued.set()
        else:
            await run.see_through(task)

    def forget(self, run: Run) -> None:
        self.slots.release(run)
        self.runs.pop(run.task_id, None)

    def spawn(
        self, work: Coroutine[Any, Any, None], context: contextvars.Context | None = None
    ) -> "asyncio.Task[None]":
        self._background.add(spawned := self.loop.create_task(work, context=context))
        spawned.add_done_callback(self._background.discard)
        return spawned

    async def find(self, task_id: str) -> Task | None:
        """The task as a client should see it now. To all but its owner, it does not exist."""
        if (run := self.runs.get(task_id)) and run.is_saving_its_end and not run.trouble:
            # A moment's wait for the sync saves the client a whole interval between polls.
            with self.store.watching([task_id]) as saved, suppress(TimeoutError):
                async with asyncio.timeout(_SYNC_WAIT):
                    await saved.wait()
        if (task := await self.store.get(task_id)) is None or task.owner != principal():
            return None
        if run and run.trouble:
            task.message = run.trouble
        return task

    async def signal(self, task_id: str, transition: Transition) -> None:
        """Record a client's answer or cancellation, and act on it at once if the task is here."""
        task = await self.store.change(task_id, transition)
        if task and task.expires is not None:
            self.queued.pop(task_id, None)
        elif task and (run := self.runs.get(task_id)):
            run.notice(task)

    async def drain(self, serving_queue: "asyncio.Task[None]") -> None:
        """Give running work `limits.drain` to finish, and say of the rest what became of it."""
        self.is_draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self.host.drain.total_seconds()):
                while self._is_busy():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        serving_queue.cancel()
        left = {*self.runs, *(() if self.is_shared else self.queued)}
        for run in self.runs.values():
            run.stop(lambda task: task.abandon(_STOPPED))
        if self.runs and self._background:
            await asyncio.wait(self._background, timeout=_STOP_GRACE)
        await self.abandon(left, self.name, _STOPPED)

    def close(self) -> None:
        self.is_draining = True
        if self._carrier:
            self._carrier.close()
        for spawned in self._background:
            spawned.cancel()

    def _is_busy(self) -> bool:
        """Nobody can answer a question here any more, so that is not waited for."""
        return any(not run.is_asking for run in self.runs.values()) or bool(self.queued and not self.is_shared)

    async def abandon(self, task_ids: Iterable[str], runner: str, reason: str) -> None:
        def abandon(task: Task) -> bool:
            return task.runner == runner and task.abandon(reason)

        changes = (self.store.change(task_id, abandon) for task_id in task_ids)
        for outcome in await asyncio.gather(*changes, return_exceptions=True):
            if isinstance(outcome, Exception):
                self.outage.report(outcome)
