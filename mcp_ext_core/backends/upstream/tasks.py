"""An upstream's own tasks and request states. Its process must outlive them, and get the requests about them."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import MCPError

from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.dispatch.patience import at_least, current_patience

_RUNNING = ("working", "input_required")
_MAX_HANDLES = 1000


def note_task(link: Link, result: dict[str, Any]) -> None:
    task = result.get("task", result)
    if isinstance(task, dict) and isinstance(task_id := task.get("taskId"), str) and "status" in task:
        (link.running_tasks.add if task["status"] in _RUNNING else link.running_tasks.discard)(task_id)
        _remember(link.known_tasks, task_id)


def note_state(link: Link, result: dict[str, Any], answer_within: float) -> None:
    """An extension that holds the question, as a task does, decides how long the process must wait for the answer."""
    if isinstance(state := result.get("requestState"), str):
        _remember(link.awaited_states, state, at_least(answer_within))
        if patience := current_patience.get():
            patience.on_end = partial(link.awaited_states.pop, state, None)


def _remember(handles: dict[str, float], handle: str, seconds: float = 0) -> None:
    handles[handle] = time.monotonic() + seconds
    if len(handles) > _MAX_HANDLES:
        del handles[next(iter(handles))]


async def forget_finished_tasks(link: Link, timeout: float) -> None:
    """Ask about tasks that no client is polling. The link then gets one more idle period, for their results."""
    link.last_used = time.monotonic()
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            for task_id in list(link.running_tasks):
                try:
                    note_task(link, await link.request("tasks/get", {"taskId": task_id}))
                except MCPError:
                    link.running_tasks.discard(task_id)
