"""Taking tasks from the queue, whenever there is a slot for one."""

import asyncio

from mcp_ext_plugins.tasks.call import StoredCall
from mcp_ext_plugins.tasks.run import Run
from mcp_ext_plugins.tasks.runner import Runner
from mcp_ext_plugins.tasks.stores.base import StoreError


async def serve_queue(runner: Runner) -> None:
    await runner.host.wait_until_serving()
    while await runner.has_queued.wait():
        await runner.slots.take(runner)
        runner.has_queued.clear()
        try:
            if runner.is_draining and runner.is_shared:  # The rest is for others.
                return
            async with runner.store.next_queued(runner.queue) as task_id:
                if task_id:
                    await _start(runner, task_id)
                    runner.has_queued.set()
        except StoreError as error:
            runner.outage.report(error)
        finally:
            runner.slots.release(runner)


async def _start(runner: Runner, task_id: str) -> None:
    while task_id in runner.runs:
        if not (task := await runner.store.get(task_id)) or task.stage != "queued":
            return  # It came up again, since the store failed just after it had started.
        await asyncio.sleep(0.5)  # We were taken for dead, and the earlier run is stopping.
    if run := runner.queued.get(task_id) or await _restore(runner, task_id):
        runner.runs[task_id] = run
        started = None
        try:
            started = await runner.store.change(task_id, lambda task: task.start(runner.name))
        finally:
            if not started:
                runner.forget(run)
        if started:
            runner.slots.hand_over(runner, run)
            runner.spawn(run.see_through(started), run.call.context)
    runner.queued.pop(task_id, None)


async def _restore(runner: Runner, task_id: str) -> Run | None:
    if (task := await runner.store.get(task_id)) and task.call:
        return Run(runner, task_id, StoredCall(task.call, runner.host.call))
    # If it is still queued, then a write that was reported as failed has landed after all.
    await runner.store.change(task_id, lambda task: task.stage == "queued" and task.abandon("The call was lost"))
    return None
