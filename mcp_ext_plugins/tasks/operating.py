"""What the operator's commands do."""

import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import click
import pluggy
from pydantic import SecretStr, ValidationError

from mcp_ext_core import Host, HostError, hookimpl
from mcp_ext_plugins.tasks import IDENTIFIER
from mcp_ext_plugins.tasks.extension import Tasks
from mcp_ext_plugins.tasks.stores import default_folder, open_store
from mcp_ext_plugins.tasks.stores.base import Store
from mcp_ext_plugins.tasks.task import Json, Stage, Task

Places = Sequence[Path | SecretStr]
_EXIT_GRACE = 2.0
_PAYLOAD = ("result", "error", "inputRequests")


class _Loaded:
    """A host with Tasks on, and Tasks as the config file and the hooks have set it up."""

    def __init__(self, target: Any = None, enable: Sequence[str] = (), **choices: Any) -> None:
        self.host = Host(target, enable=[*enable, IDENTIFIER], hooks=[self], **choices)
        entry = next(entry for entry in self.host.entries() if entry.id == IDENTIFIER)
        if not isinstance(tasks := self._plugins.get_plugin(IDENTIFIER), Tasks):
            raise HostError(f"{entry} {entry.reason or 'is not the bundled Tasks extension'}")
        self.tasks = tasks

    @hookimpl
    def mcp_ext_add_hookspecs(self, hooks: pluggy.PluginManager) -> None:
        self._plugins = hooks


def places(store: str | None, config: str | None) -> Places:
    try:
        place = (Tasks.model_validate({"store": store}) if store else _Loaded(config=config).tasks).store
    except ValidationError:
        raise HostError("--store takes a file, or a URL that starts with postgresql://") from None
    if isinstance(place, Path) and not place.exists():
        raise HostError(f"There is no task store at {place}. Check the path.")
    return [place] if place else sorted(default_folder().glob("*.db"))


def _describe(task: Task) -> Json:
    owner = task.owner and dict(zip(("issuer", "tenant", "subject"), task.owner, strict=True))
    return task.to_wire() | {"status": task.stage, "tool": task.tool, "owner": owner, "runs": task.runs}


async def newest(places: Places, stage: Stage | None, limit: int) -> list[Json]:
    found: list[Json] = []
    for place in places:
        enough = len(found) + limit
        async with open_store(place) as store, aclosing(store.newest_first(stage)) as tasks:
            async for task in tasks:
                found.append({key: value for key, value in _describe(task).items() if key not in _PAYLOAD})
                if len(found) == enough:
                    break
    return sorted(found, key=lambda task: task["taskId"], reverse=True)[:limit]


@asynccontextmanager
async def _finding(places: Places, task_id: str) -> AsyncIterator[tuple[Store, Task]]:
    for place in places:
        async with open_store(place) as store:
            if task := await store.get(task_id.strip()):
                yield store, task
                return
    raise HostError(f"There is no task {task_id!r}. It may have expired. See: mcp-ext tasks list")


async def show(places: Places, task_id: str) -> Json:
    async with _finding(places, task_id) as (_, task):
        return _describe(task)


async def cancel(places: Places, task_id: str) -> str:
    async with _finding(places, task_id) as (store, task):
        changed = await store.change(task.id, Task.cancel)
        task = changed or await store.get(task.id) or task
    if task.expires is None:
        return "The task was asked to stop. It will be cancelled once it has."
    return "The task is cancelled." if changed else f"The task had already ended: it is {task.stage}."


async def work(target: Any, **choices: Any) -> None:
    """A host with no transport. The extension does the rest."""
    logging.basicConfig(format="mcp-ext: %(message)s")
    loaded = _Loaded(target, **choices)
    if loaded.tasks.store is None:
        raise HostError(f'A worker needs the store of the replicas. Set store in [extensions."{IDENTIFIER}"].')
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with loaded.host.running():
            click.echo("mcp-ext: Ready for queued tasks", err=True)
            await anext(signals)
    # Every task is accounted for by now, but Python would wait for a sync tool that cannot be interrupted.
    last_resort = threading.Timer(_EXIT_GRACE, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()
