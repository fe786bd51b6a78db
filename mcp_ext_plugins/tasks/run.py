"""One run of a call in this process: its rounds, its questions, its progress and its end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import anyio
from mcp import MCPError
from mcp_types import INTERNAL_ERROR
from pydantic_core import from_json, to_json

from mcp_ext_plugins.tasks.call import Call, first_round_of
from mcp_ext_plugins.tasks.eager import Carrier
from mcp_ext_plugins.tasks.stores.base import StoreError, Transition
from mcp_ext_plugins.tasks.task import Json, Task

if TYPE_CHECKING:
    from mcp_ext_plugins.tasks.runner import Runner

logger = logging.getLogger("mcp_ext.tasks")

_REPORT_INTERVAL = 0.25
_RETRY_INTERVAL = 1.0
_MAX_RESULT = 2**29
"""Neither database takes a value of 1 GB."""


def _cancelled(task: Task) -> bool:
    return task.finish("cancelled")


class Run:
    number = 0
    """Which run of the task this is, once its record says so."""
    trouble: str | None = None
    """Why its record is out of date."""
    ending: Transition | None = None
    """What to record, once it was told to stop and has."""
    is_saving_its_end = False
    _answered = 0
    _answers: "asyncio.Future[Json] | None" = None
    _reporting: "asyncio.Task[None] | None" = None

    def __init__(self, runner: "Runner", task_id: str, call: Call, carrier: Carrier | None = None) -> None:
        """`carrier` has the first round, if that is under way."""
        self.task_id = task_id
        self.call = call
        # An answer that came within `ttl` may yet have to wait for a slot.
        self.patience = call.context.run(runner.host.hold_questions, 2 * runner.ttl + 60)
        self._runner = runner
        self._first_round = carrier.task if carrier else None
        self._scope = carrier.scope if carrier else None

    @property
    def is_asking(self) -> bool:
        return self._answers is not None and not self._answers.done()

    def stop(self, ending: Transition = _cancelled) -> None:
        self.ending = self.ending or ending
        if self._scope:
            self._scope.cancel()

    def notice(self, task: Task) -> None:
        """Act on what a client has changed in the record."""
        if task.is_cancelling:
            self.stop()
        elif task.is_signalled and task.rounds > self._answered and self._answers and not self._answers.done():
            self._answered = task.rounds  # A slow reading of the store may bring the same answers again.
            self._answers.set_result(task.answers)

    async def see_through(self, task: Task) -> None:
        """Take a task that was stored as ours to its end."""
        self.number, self._answered = task.runs, task.rounds
        self.call.progress.on_message = self._report_soon
        self._report_soon()
        ending: Transition
        try:
            result = await (self._first_round or self._round(self.call.params))
            while result is not None and result.get("resultType") == "input_required":
                params = await self._unless_stopped(self._next_params, result)
                result = params and await self._round(params)
            ending = self.ending or _cancelled if result is None else _finishing("completed", result)
        except MCPError as error:
            ending = _finishing("failed", error.error.model_dump(exclude_none=True))
        except asyncio.CancelledError:
            if self._runner.is_draining:
                raise
            ending = _failing("The tool cancelled itself")
        except Exception:
            logger.exception("The tool %r failed", task.tool)
            ending = _failing("Internal server error")
        self.call.progress.on_message = None
        self.patience.end()
        self._runner.slots.release(self)
        self.is_saving_its_end = True
        try:
            await self._record(ending)
        finally:
            self._runner.forget(self)

    def _round(self, params: Json) -> Awaitable[Json | None]:
        return self._unless_stopped(self.call.send, params)

    async def _unless_stopped(self, work: Callable[[Json], Awaitable[Json]], argument: Json) -> Json | None:
        """Returns only when the work has really ended: a sync tool's thread is waited for."""
        if self.ending is None:
            with anyio.CancelScope() as self._scope:
                return await work(argument)
        return None

    async def _next_params(self, asking: Json) -> Json:
        params = first_round_of(self.call.params)
        if (state := asking.get("requestState")) is not None:
            params["requestState"] = state
        if questions := asking.get("inputRequests"):
            params["inputResponses"] = await self._ask(questions)
        else:  # The tool only wants to be called again.
            await asyncio.sleep(_REPORT_INTERVAL)
        return params

    async def _ask(self, questions: Json) -> Json:
        """A task that waits for a person gives up its slot meanwhile."""
        self._runner.slots.release(self)
        self._answers = self._runner.loop.create_future()
        asked = self._answered  # A write that is tried again may have landed, and even been answered.
        try:
            await self._record(lambda task: task.rounds == asked and task.ask(questions))
            async with asyncio.timeout(self._runner.ttl):
                answers = await self._answers
        except TimeoutError:
            raise MCPError(INTERNAL_ERROR, f"No answer came within {self._runner.ttl:g} s (ttl)") from None
        finally:
            self._answers = None
        await self._record(Task.resume)
        await self._runner.slots.take(self)
        return answers

    async def _record(self, transition: Transition) -> None:
        """What a tool has done is not given up for a full disk or an outage."""
        while True:
            try:
                await self._change(transition)
            except StoreError as error:
                self.trouble = f"Waiting to be saved. {error}"
                self._runner.outage.report(error)
                await asyncio.sleep(_RETRY_INTERVAL)
            else:
                self.trouble = None
                return

    def _change(self, transition: Transition) -> Awaitable[Task | None]:
        name, number = self._runner.name, self.number
        return self._runner.store.change(self.task_id, lambda task: task.is_held_by(name, number) and transition(task))

    def _report_soon(self) -> None:
        if self.call.progress.message and not self._reporting:
            self._reporting = self._runner.spawn(self._report())

    async def _report(self) -> None:
        """However often a tool reports, only its latest message is written, a few times a second."""
        progress, reported = self.call.progress, None
        while reported != progress.message:
            reported = progress.message
            with suppress(StoreError):
                await self._change(lambda task: task.report(progress.message))
            await asyncio.sleep(_REPORT_INTERVAL)
        self._reporting = None


def _finishing(stage: Literal["completed", "failed"], outcome: Json) -> Transition:
    try:
        text = to_json(outcome)
        from_json(b"[[[%b]]]" % text)  # It must also be readable inside a record, and inside a reply.
    except ValueError:
        return _failing("The tool's answer cannot be written as JSON")
    if len(text) > _MAX_RESULT:
        return _failing(f"The tool's answer is over {_MAX_RESULT // 2**20} MiB, which a task cannot hold")
    return lambda task: task.finish(stage, outcome)


def _failing(reason: str) -> Transition:
    return lambda task: task.fail(reason)
