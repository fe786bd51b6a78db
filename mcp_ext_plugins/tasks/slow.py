"""`when-slow`: a call is answered as usual, unless it takes too long. Then it goes on, as a task."""

import asyncio
from contextlib import suppress

from mcp import MCPError

from mcp_ext_core import CallNext, Context
from mcp_ext_plugins.tasks.call import LiveCall
from mcp_ext_plugins.tasks.runner import Runner
from mcp_ext_plugins.tasks.stores.base import StoreError
from mcp_ext_plugins.tasks.task import Json


async def result_or_handle(runner: Runner, ctx: Context, call_next: CallNext) -> Json:
    """With no slot free, or a store that fails, the client just goes on waiting: the work is never lost."""
    call, carrier = LiveCall(ctx, call_next), runner.free_carrier()
    call.progress.waiting, work = ctx, carrier.task
    try:
        if (result := carrier.begin(call.send(call.params), call.context)) is not None:
            return result
        while not await _ends_within(work, runner.slow_after):
            if not runner.slots.are_all_taken:
                with suppress(StoreError, MCPError):
                    return (await runner.submit(call, carrier)).to_handle()
        return work.result() or {}
    except asyncio.CancelledError:
        carrier.scope.cancel()
        work.add_done_callback(lambda _: work.cancelled() or work.exception())  # Nobody is left to hear of it.
        raise
    finally:
        call.progress.waiting = None


async def _ends_within(work: "asyncio.Task[Json | None]", seconds: float) -> bool:
    await asyncio.wait([work], timeout=seconds)
    return work.done()
