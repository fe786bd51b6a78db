"""`when-slow`: a call is answered as usual, unless it takes too long. Then it goes on, as a task."""

import asyncio
from collections.abc import Mapping
from typing import Any

from mcp_ext_core import CallNext, Context, notify
from mcp_ext_plugins.tasks.call import live_call
from mcp_ext_plugins.tasks.run import Run
from mcp_ext_plugins.tasks.runner import Runner
from mcp_ext_plugins.tasks.stores.base import StoreError
from mcp_ext_plugins.tasks.task import Json, Task


async def result_or_task(runner: Runner, ctx: Context, call_next: CallNext, seconds: float) -> Json | Task:
    """With no slot free, or a store that fails, the client just goes on waiting: the work is never lost."""

    async def forward(method: str, params: Mapping[str, Any] | None) -> None:
        if method != "notifications/progress" or (ctx.meta or {}).get("progress_token") is not None:
            await notify(ctx, method, None if params is None else dict(params))

    def wake(_: object = None) -> None:
        if not woken.done():
            woken.set_result(None)

    async def first_round() -> Json | None:
        try:
            return await run.round(run.call.params)
        finally:
            wake()  # A done callback would cost another turn of the event loop.

    loop = asyncio.get_running_loop()
    run = Run(runner, live_call(ctx, call_next), forward)
    # It cannot run in the request's own asyncio task, which ends with the reply.
    work = loop.create_task(first_round(), context=run.call.context)
    try:
        while True:
            woken: asyncio.Future[None] = loop.create_future()
            timer = loop.call_later(seconds, wake)
            try:
                await woken
            finally:
                timer.cancel()
            if not (work.done() or runner.is_full or runner.slots.are_all_taken):
                try:
                    return await runner.submit(run, work)
                except StoreError as error:
                    runner.complain(error)
            if work.done():
                return work.result() or {}
    except asyncio.CancelledError:
        run.stop()
        work.add_done_callback(lambda _: work.cancelled() or work.exception())  # Nobody is left to hear of it.
        raise
    finally:
        run.forward = None
