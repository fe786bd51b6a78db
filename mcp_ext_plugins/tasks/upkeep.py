"""What a runner learns only by looking: other processes' deaths, their clients' wishes, and the passing of time."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

from mcp_ext_plugins.tasks.outage import Outage
from mcp_ext_plugins.tasks.queueing import serve_queue
from mcp_ext_plugins.tasks.runner import Runner
from mcp_ext_plugins.tasks.stores.base import StoreError

SIGNAL_INTERVAL = 0.25
_SWEEP_INTERVAL = 1.0
_DIED = "The process that ran the task died before it had finished"
_LOST = "The task store failed just as the task began"


@asynccontextmanager
async def kept_up(runner: Runner) -> AsyncIterator[None]:
    """Serve the queue and do the chores until the block has ended, and the runner has drained."""
    with closing(runner):
        async with asyncio.TaskGroup() as group:
            serving_queue = group.create_task(serve_queue(runner))
            intervals = (
                (partial(_sweep, runner), _SWEEP_INTERVAL),
                (partial(_deliver_signals, runner), SIGNAL_INTERVAL),
                (runner.store.remove_expired, _SWEEP_INTERVAL),
                (runner.outage.look_for_end, _SWEEP_INTERVAL),
            )
            chores = [group.create_task(_every(seconds, chore, runner.outage)) for chore, seconds in intervals]
            yield
            await runner.drain(serving_queue)
            for chore in chores:
                chore.cancel()


async def _every(seconds: float, chore: Callable[[], Awaitable[None]], outage: Outage) -> None:
    while True:
        try:
            await chore()
        except StoreError as error:
            outage.report(error)
        await asyncio.sleep(seconds)


async def _deliver_signals(runner: Runner) -> None:
    """Answers and cancellations that came in through another process."""
    for task_id in await runner.store.signalled(runner.name) if runner.runs else ():
        if (run := runner.runs.get(task_id)) and not run.ending and (task := await runner.store.get(task_id)):
            run.notice(task)


async def _sweep(runner: Runner) -> None:
    """Make this process's view and the store's agree, and end or queue again the tasks of the dead."""
    # Whatever begins while the store is being read must not be judged by that reading.
    running = [run for run in runner.runs.values() if run.number]
    queued = runner.queued.keys() - runner.storing
    by_runner: dict[str, set[str]] = defaultdict(set)
    in_queue = set()
    for task in await runner.store.unfinished():
        if task.stage == "queued" and task.queue == runner.queue:
            in_queue.add(task.id)
        elif task.runner:
            by_runner[task.runner].add(task.id)

    for task_id in queued - in_queue:
        runner.queued.pop(task_id, None)
    if in_queue:
        runner.queued |= dict.fromkeys(in_queue - queued - runner.queued.keys())
        runner.has_queued.set()

    ours = by_runner.pop(runner.name, set())
    for run in running:
        if run.task_id not in ours:  # We were taken for dead.
            run.stop()
    for task_id in ours - {run.task_id for run in running} - runner.runs.keys():
        await runner.store.change(
            task_id, lambda task: task.runner == runner.name and task.id not in runner.runs and task.abandon(_LOST)
        )
    for dead in await runner.store.dead_among(by_runner):
        await runner.abandon(by_runner[dead], dead, _DIED)
