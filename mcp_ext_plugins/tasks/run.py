"""One run of a call in this process: its rounds, its questions, its progress and its end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
from mcp import MCPError
from mcp_types import INTERNAL_ERROR
from pydantic_core import from_json, to_json

from mcp_ext_plugins.tasks.call import Call, Notify, first_round_of
from mcp_ext_plugins.tasks.eager import Carrier
from mcp_ext_plugins.tasks.stores.base import StoreError, Transition
from mcp_ext_plugins.tasks.task import Json, Task

if TYPE_CHECKING:
    from mcp_ext_core.dispatch.patience import Patience
    from mcp_ext_plugins.tasks.runner import Runner

logger = logging.getLogger("mcp_ext.tasks")

_REPORT_INTERVAL = 0.25
_RETRY_INTERVAL = 1.0
_MAX_MESSAGE = 2000
_MAX_RESULT = 2**29
"""Neither database takes a value of 1 GB."""


def cancelled(task: Task) -> bool:
    return task.finish("cancelled")


class Run:
    """Under `when-slow` it begins before there is a task, and most never get one."""

    task_id = ""
    number = 0
    """Which run of the task this is, once its record says so."""
    message: str | None = None
    trouble: str | None = None
    """Why its record is out of date."""
    ending: Transition | None = None
    """What to record, once it was told to stop and has."""
    is_saving_its_end = False
    _answered = 0
    _scope: anyio.CancelScope | None = None
    _patience: "Patience | None" = None
    _answers: "asyncio.Future[Json] | None" = None
    _reporting: "asyncio.Task[None] | None" = None

    def __init__(self, runner: "Runner", call: Call, forward: Notify | None = None) -> None:
        """`forward` gets the notifications for as long as the client is waiting."""
        self.call = call
        self.forward = forward
        self._runner = runner

    @property
    def is_asking(self) -> bool:
        return self._answers is not None and not self._answers.done()

    def stop(self, ending: Transition = cancelled) -> None:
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

    def hold_questions(self) -> None:
        """Call it in the call's context. An answer that came within `ttl` may yet have to wait for a slot."""
        self._patience = self._patience or self._runner.host.hold_questions(2 * self._runner.ttl + 60)

    def release_questions(self) -> None:
        if self._patience:
            self._patience.seconds, self._patience = 0, None

    async def _unless_stopped(self, work: Callable[..., Awaitable[Json]], *arguments: Any) -> Json | None:
        """Returns only when the work has really ended: a sync tool's thread is waited for."""
        if self.ending is None:
            with anyio.CancelScope() as self._scope:
                return await work(*arguments)
        return None

    def begin_in(self, carrier: Carrier) -> Json | None:
        """The first round's result, if that takes no waiting. Otherwise the round goes on in the carrier."""
        if (result := carrier.begin(self.call.send(self.call.params, self._notify), self.call.context)) is None:
            self._scope = carrier.scope
        return result

    def _round(self, params: Json) -> Awaitable[Json | None]:
        return self._unless_stopped(self.call.send, params, self._notify)

    async def see_through(self, task: Task, first_round: Awaitable[Json | None] | None = None) -> None:
        """Take a task that was stored as ours to its end."""
        self.number, self._answered, self.forward = task.runs, task.rounds, None
        self.hold_questions()
        self._report_soon()
        ending: Transition
        try:
            result = await (first_round or self._round(self.call.params))
            while result is not None and result.get("resultType") == "input_required":
                params = await self._unless_stopped(self._next_params, result)
                result = params and await self._round(params)
            ending = self.ending or cancelled if result is None else _finishing("completed", result)
        except MCPError as error:
            ending = _finishing("failed", error.error.model_dump(exclude_none=True))
        except asyncio.CancelledError:
            if self._runner.is_draining:
                raise
            ending = _failing("The tool cancelled itself")
        except Exception:
            logger.exception("The tool %r failed", task.tool)
            ending = _failing("Internal server error")
        if self._patience:
            self._patience.end()
        self._runner.slots.release(self)
        self.is_saving_its_end = True
        try:
            await self._record(ending)
        finally:
            self._runner.forget(self)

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
                self._runner.complain(error)
                await asyncio.sleep(_RETRY_INTERVAL)
            else:
                self.trouble = None
                return

    def _change(self, transition: Transition) -> Awaitable[Task | None]:
        name, number = self._runner.name, self.number
        return self._runner.store.change(self.task_id, lambda task: task.is_held_by(name, number) and transition(task))

    async def _notify(self, method: str, params: Mapping[str, Any] | None) -> None:
        if method == "notifications/progress" and params:
            self.message = _describe(params)
            self._report_soon()
        if self.forward:
            await self.forward(method, params)

    def _report_soon(self) -> None:
        if self.message and self.number and not self._reporting:
            self._reporting = self._runner.spawn(self._report())

    async def _report(self) -> None:
        """However often a tool reports, only its latest message is written, a few times a second."""
        reported = None
        while reported != self.message:
            reported = self.message
            with suppress(StoreError):
                await self._change(lambda task: task.report(self.message))
            await asyncio.sleep(_REPORT_INTERVAL)
        self._reporting = None


def _describe(progress: Mapping[str, Any]) -> str:
    amounts = (progress.get("progress"), progress.get("total"))
    text = progress.get("message") or "/".join(
        f"{amount:.10g}" for amount in amounts if isinstance(amount, int | float)
    )
    return str(text)[:_MAX_MESSAGE].encode(errors="replace").decode()


def _finishing(stage: Any, outcome: Json) -> Transition:
    try:
        text = to_json(outcome)
        from_json(b"[[[%b]]]" % text)  # It must also be readable inside a record, and inside a reply.
    except ValueError:
        return _failing("The tool's answer cannot be written as JSON")
    if len(text) > _MAX_RESULT:
        return _failing(f"The tool's answer is over {_MAX_RESULT // 2**20} MiB, which a task cannot hold")
    return lambda task: task.finish(stage, outcome)


def _failing(message: str) -> Transition:
    return lambda task: task.finish("failed", {"code": INTERNAL_ERROR, "message": message})
