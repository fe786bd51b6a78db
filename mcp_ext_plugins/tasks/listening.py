"""Status notifications: `taskIds` in `subscriptions/listen`, beside whatever the target itself offers there."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp.server import MCPMessage, OutgoingMiddleware, SendNext
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp_types import METHOD_NOT_FOUND

from mcp_ext_core import CallNext, Context, notify
from mcp_ext_plugins.tasks.stores.base import Store, StoreError
from mcp_ext_plugins.tasks.task import Json
from mcp_ext_plugins.tasks.upkeep import SIGNAL_INTERVAL

_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"


async def listen(store: Store, task_ids: list[str], ctx: Context, call_next: CallNext) -> Json:
    """`task_ids` are those that the caller may see."""
    meta = {SUBSCRIPTION_ID_META_KEY: ctx.request_id}
    acknowledged = asyncio.Event()

    async def acknowledge(message: MCPMessage[Any], send: SendNext) -> Json:
        if message.method != _ACKNOWLEDGED:
            return await send(message)
        agreed = {**message.params.get("notifications", {}), "taskIds": task_ids}
        sent = await send(replace(message, params={**message.params, "notifications": agreed}))
        acknowledged.set()
        return sent

    async def listen_to_target(inner: Context) -> Json:
        params = dict(inner.params or {})
        params["notifications"] = {key: item for key, item in params["notifications"].items() if key != "taskIds"}
        try:
            return await call_next(replace(inner, params=params))
        except MCPError as error:
            if error.code != METHOD_NOT_FOUND:
                raise
        await notify(inner, _ACKNOWLEDGED, {"notifications": {}, "_meta": meta})
        return await asyncio.Future()  # Until the client ends the subscription.

    async def announce() -> None:
        await acknowledged.wait()
        await _announce_changes(store, task_ids, ctx, meta)

    announcing = asyncio.create_task(announce())
    try:
        return await OutgoingMiddleware(acknowledge)(ctx, listen_to_target)  # type: ignore[return-value]
    finally:
        announcing.cancel()


async def _announce_changes(store: Store, task_ids: Collection[str], ctx: Context, meta: Json) -> None:
    """Each task's present state comes first, so that a client misses nothing that happened before it subscribed."""
    announced = dict.fromkeys(task_ids, -1)
    with store.watching(task_ids) as changed:
        while announced:
            changed.clear()
            with suppress(StoreError):
                revisions = await store.revisions(announced)
                for task_id in [task_id for task_id, last in announced.items() if revisions.get(task_id) != last]:
                    if task := await store.get(task_id):
                        await notify(ctx, "notifications/tasks", task.to_wire() | {"_meta": meta})
                        announced[task_id] = task.revision
                    if task is None or task.expires is not None:
                        del announced[task_id]
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), SIGNAL_INTERVAL)
