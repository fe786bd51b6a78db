"""The server half: its options, and the requests that it answers."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import mcp_types as types
import pluggy
from mcp import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import Field, NonNegativeInt, PositiveInt, SecretStr, TypeAdapter, ValidationError, field_validator

from mcp_ext_core import (
    CallNext,
    Context,
    Duration,
    Extension,
    HostError,
    client_descriptor,
    hookimpl,
    hookspec,
    intercept,
    method,
    require_client,
)
from mcp_ext_plugins.tasks import IDENTIFIER, listening, upkeep
from mcp_ext_plugins.tasks.call import LiveCall, undeclared
from mcp_ext_plugins.tasks.client import TasksClient
from mcp_ext_plugins.tasks.runner import Runner
from mcp_ext_plugins.tasks.slow import result_or_handle
from mcp_ext_plugins.tasks.stores import default_folder, name_of, open_store
from mcp_ext_plugins.tasks.stores.base import StoreError, Transition
from mcp_ext_plugins.tasks.task import Json, Task

logger = logging.getLogger("mcp_ext.tasks")

Mode = Literal["never", "when-slow", "always", "required"]

_ABOUT_ONE_TASK: dict[str, Any] = {"name_param": "taskId", "protocol_versions": MODERN_PROTOCOL_VERSIONS}
_MAX_SUBSCRIBED = 1000
_ANSWER_TYPES: dict[str, Any] = {
    "elicitation/create": types.ElicitResult,
    "roots/list": types.ListRootsResult,
    "sampling/createMessage": types.CreateMessageResultWithTools,
}


class Hookspecs:
    @hookspec
    def mcp_ext_task_meta(self, ctx: Context) -> Mapping[str, Any] | None:
        """Return entries for the `_meta` of a call that may be run elsewhere, where it will have no headers."""


class Tasks(Extension):
    """Turns calls of any tool into durable tasks, for the clients that declare Tasks."""

    identifier = IDENTIFIER
    client = TasksClient

    store: Path | SecretStr | None = None
    """A SQLite file or a PostgreSQL URL. Only with one do processes take over each other's work."""
    ttl: Duration = timedelta(hours=24)
    """How long a result is kept, and how long a question waits."""
    modes: dict[str, Mode] = Field(default={})
    default_mode: Mode = "when-slow"
    slow_after: Duration = timedelta(seconds=2)
    rerun: frozenset[str] = frozenset()
    """The tools that are safe to run again after a crash, up to `max_runs` times in all."""
    max_runs: PositiveInt = 3
    max_running: PositiveInt = 1000
    max_queued: NonNegativeInt = 10_000
    queue: str | None = None
    """Processes on one store share work if they have the same target, or else if they have the same `queue`."""
    check_tools: bool = True
    """Warn of a tool in `modes` or `rerun` that the server lacks."""

    @field_validator("store", mode="plain")
    @classmethod
    def _file_or_url(cls, store: object) -> Path | SecretStr | None:
        if store is None or isinstance(store, Path | SecretStr):
            return store
        if isinstance(store, str) and store.startswith(("postgresql://", "postgres://")):
            return SecretStr(store)
        if isinstance(store, str) and store and "://" not in store:
            return Path(store).expanduser()
        raise ValueError("name a file, or a URL that starts with postgresql://")

    def settings(self) -> dict[str, Any]:
        return {}

    @hookimpl
    def mcp_ext_add_hookspecs(self, hooks: pluggy.PluginManager) -> None:
        hooks.add_hookspecs(Hookspecs)

    @asynccontextmanager
    async def extension_lifespan(self) -> AsyncIterator[Runner]:
        await self._warn_of_idle_options()
        target = name_of(self.host.target_id)
        shared_queue = (name_of(self.queue) if self.queue else target) if self.store else None
        marked = await self.host.task_support()
        modes: dict[str, Mode] = {tool: "required" if how == "required" else "always" for tool, how in marked.items()}
        async with open_store(self.store or default_folder() / f"{target}.db") as store, store.as_runner() as name:
            runner = Runner(self, store, name, shared_queue, modes | self.modes)
            async with upkeep.kept_up(runner):
                yield runner

    async def _warn_of_idle_options(self) -> None:
        if self.rerun and not self.store:
            logger.warning("Tasks: rerun has no effect without a store. Set store in the config file")
        for option, names in {"modes": self.modes, "rerun": self.rerun}.items() if self.check_tools else ():
            try:
                await self.host.check_tools(option, names)
            except HostError as error:  # The tool that was meant still works.
                logger.warning("Tasks: %s", error)

    @intercept("tools/call", stage="front")
    async def split_off(self, ctx: Context, call_next: CallNext) -> Json:
        """In front of all guards, so that each sees the call once, and its real result."""
        runner = ctx.extension_state(self)
        mode = runner.modes.get((ctx.params or {})["name"], self.default_mode)
        if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS or client_descriptor(ctx, IDENTIFIER) is None:
            if mode == "required":
                needed: Json = {"requiredCapabilities": {"extensions": {IDENTIFIER: {}}}}
                problem = f"This tool runs only as a task, which needs protocol 2026-07-28 and {IDENTIFIER}"
                raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, problem, needed)
            return await call_next(ctx)
        if mode == "never":
            return await call_next(replace(ctx, params=undeclared(ctx)))
        if self.store and ctx.request is not None:
            for entries in self.host.hook.mcp_ext_task_meta(ctx=ctx):
                ctx = ctx.with_meta(entries)
        if mode == "when-slow":
            return await result_or_handle(runner, ctx, call_next)
        with _reporting(runner):
            return (await runner.submit(LiveCall(ctx, call_next))).to_handle()

    @method("tasks/get", **_ABOUT_ONE_TASK)
    async def get(self, ctx: Context, taskId: str) -> Json:  # noqa: N803
        return (await self._callers_task(ctx, taskId)).to_wire()

    @method("tasks/update", **_ABOUT_ONE_TASK)
    async def update(self, ctx: Context, taskId: str, inputResponses: Json | None = None) -> None:  # noqa: N803
        task = await self._callers_task(ctx, taskId)
        if inputResponses is None:
            raise MCPError(types.INVALID_PARAMS, "Invalid params: inputResponses: Field required")
        # An answer that the tool cannot read would end the task, so it is refused while it can be put right.
        answers = {key: inputResponses[key] for key in task.questions.keys() & inputResponses.keys()}
        for key, answer in answers.items():
            asked = task.questions[key].get("method")
            try:
                TypeAdapter(_ANSWER_TYPES.get(asked, Json)).validate_python(answer, by_name=False)
            except ValidationError:
                raise MCPError(types.INVALID_PARAMS, f"The response to {key!r} is no result of {asked}") from None
        await self._signal(ctx, taskId, lambda task: task.answer(answers))

    @method("tasks/cancel", **_ABOUT_ONE_TASK)
    async def cancel(self, ctx: Context, taskId: str) -> None:  # noqa: N803
        await self._callers_task(ctx, taskId)
        await self._signal(ctx, taskId, Task.cancel)

    @intercept("subscriptions/listen")
    async def subscribe(self, ctx: Context, call_next: CallNext) -> Json:
        if (wanted := (ctx.params or {}).get("notifications", {}).get("taskIds")) is None:
            return await call_next(ctx)
        require_client(ctx, IDENTIFIER)
        if not isinstance(wanted, list) or len(wanted) > _MAX_SUBSCRIBED or not all(type(id_) is str for id_ in wanted):
            raise MCPError(types.INVALID_PARAMS, f"taskIds must be a list of at most {_MAX_SUBSCRIBED} task IDs")
        with _reporting(runner := ctx.extension_state(self)):
            agreed = [task_id for task_id in dict.fromkeys(wanted) if await runner.find(task_id)]
        return await listening.listen(runner.store, agreed, ctx, call_next)

    async def _callers_task(self, ctx: Context, task_id: str) -> Task:
        require_client(ctx, IDENTIFIER)
        with _reporting(runner := ctx.extension_state(self)):
            if task := await runner.find(task_id):
                return task
        raise MCPError(types.INVALID_PARAMS, "Task not found. It may have expired")

    async def _signal(self, ctx: Context, task_id: str, transition: Transition) -> None:
        with _reporting(runner := ctx.extension_state(self)):
            await runner.signal(task_id, transition)


@contextmanager
def _reporting(runner: Runner) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        runner.outage.report(error)
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
