"""`when-slow`: a call is answered as usual, unless it takes too long. Then it goes on, as a task."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from mcp import MCPError

from mcp_ext_core import CallNext, Context, notify
from mcp_ext_plugins.tasks.call import live_call
from mcp_ext_plugins.tasks.run import Run
from mcp_ext_plugins.tasks.runner import Runner
from mcp_ext_plugins.tasks.stores.base import StoreError
from mcp_ext_plugins.tasks.task import Json, Task


async def result_or_task(runner: Runner, ctx: Context, call_next: CallNext, seconds: float) -> Json | Task:
    """With no slot free, or a store that fails, the client just goes on waiting: the work is never lost."""
    run = Run(runner, live_call(ctx, call_next), partial(_forward, ctx))
    work = (carrier := runner.free_carrier()).task
    try:
        if (result := run.begin_in(carrier)) is not None:
            return result
        while not await _ends_within(work, seconds):
            if not (runner.is_full or runner.slots.are_all_taken):
                try:
                    return await runner.submit(run, work)
                except (StoreError, MCPError) as error:
                    runner.complain(error)
        return work.result() or {}
    except asyncio.CancelledError:
        run.stop()
        work.add_done_callback(lambda _: work.cancelled() or work.exception())  # Nobody is left to hear of it.
        raise
    finally:
        run.forward = None
        if not run.task_id:
            del run.call  # It refers back to the run, and so would be left to the garbage collector.


async def _ends_within(work: "asyncio.Task[Any]", seconds: float) -> bool:
    await asyncio.wait([work], timeout=seconds)
    return work.done()


async def _forward(ctx: Context, method: str, params: Mapping[str, Any] | None) -> None:
    if method == "notifications/progress" and params:  # The session knows whether the client asked for it.
        await ctx.session.report_progress(params.get("progress", 0), params.get("total"), params.get("message"))
    else:
        await notify(ctx, method, None if params is None else dict(params))
