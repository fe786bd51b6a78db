"""Keeping an upstream subscribed to what a group's watchers want, in the upstream's era."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mcp import MCPError
from mcp.shared.subscriptions import LISTEN_STREAM_METHODS, SUBSCRIPTION_ID_META_KEY
from mcp_types import JSONRPCError, JSONRPCNotification, RequestId

from mcp_ext_core.backends.upstream.call import Call
from mcp_ext_core.backends.upstream.group import LIST_CHANGES, Group
from mcp_ext_core.backends.upstream.link import Link

_RELISTEN_DELAY = 1.0
_WAIT_FOR_ANY, _WAIT_FOR_ALL = 5.0, 1.0

Refusals = dict[str, MCPError]


def offered_changes(link: Link) -> list[str]:
    capabilities = link.capabilities
    return [method for method, (name, _) in LIST_CHANGES.items() if (capabilities.get(name) or {}).get("listChanged")]


async def resubscribe(group: Group, *only: Link) -> Refusals:
    """Bring each link in line with the watchers, since any may run the call that changes something.

    One that is stuck catches up later. Returns the URIs that all the others refused.
    """
    updates = []
    for link in only or group.links:
        if link.takes_calls and (group.watchers or link.subscribed):
            if link.subscribing is None or link.subscribing.done():
                link.subscribing = asyncio.create_task((_listen_again if link.is_modern else _subscribe)(link, group))
            updates.append(link.subscribing)
    if not updates:
        return {}
    await asyncio.wait(updates, timeout=_WAIT_FOR_ANY, return_when=asyncio.FIRST_COMPLETED)
    done, _ = await asyncio.wait(updates, timeout=_WAIT_FOR_ALL)
    refusals = [update.result() for update in done]
    return {
        uri: error for refused in refusals for uri, error in refused.items() if all(uri in each for each in refusals)
    }


async def _subscribe(link: Link, group: Group) -> Refusals:
    refused: Refusals = {}
    while changed := (group.watched_uris - refused.keys()) ^ link.subscribed:
        link.finish_handshake()
        for uri in sorted(changed):
            if uri in link.subscribed:
                link.subscribed.discard(uri)
                with suppress(MCPError):
                    await link.request("resources/unsubscribe", {"uri": uri})
                continue
            try:
                await link.request("resources/subscribe", {"uri": uri})
                link.subscribed.add(uri)
            except MCPError as error:
                refused[uri] = error
    return refused


async def _listen_again(link: Link, group: Group) -> Refusals:
    """A newer upstream refuses no URI: it leaves out what it will not report."""
    while link.takes_calls and (link.listening is None or link.subscribed != group.watched_uris):
        previous, acknowledged = link.listening, asyncio.Event()
        link.subscribed = group.watched_uris
        link.listening = asyncio.create_task(_listen(link, group, acknowledged))
        with suppress(TimeoutError):  # The new stream opens before the old one closes, so no change falls between.
            await asyncio.wait_for(acknowledged.wait(), _WAIT_FOR_ANY)
        if previous:
            previous.cancel()
    return {}


async def _listen(link: Link, group: Group, acknowledged: asyncio.Event) -> None:
    wanted: dict[str, object] = {LIST_CHANGES[method][1]: True for method in offered_changes(link)}
    wanted |= {"resourceSubscriptions": sorted(link.subscribed)} if link.subscribed else {}
    while wanted and link.takes_calls:
        link.start(call := Call("subscriptions/listen"), link.enveloped({"notifications": wanted}))
        try:
            while isinstance(message := await call.next(), JSONRPCNotification):
                acknowledged.set()
                if message.method in LISTEN_STREAM_METHODS:
                    await group.publish(_without_subscription_id(message), link)
            if isinstance(message, JSONRPCError) and not acknowledged.is_set():
                return
        finally:
            link.release(call)
            acknowledged.set()
        await asyncio.sleep(_RELISTEN_DELAY)
    acknowledged.set()


def with_subscription_id(fields: Mapping[str, Any] | None, request_id: RequestId | None) -> dict[str, Any]:
    fields = fields or {}
    return {**fields, "_meta": {**(fields.get("_meta") or {}), SUBSCRIPTION_ID_META_KEY: request_id}}


def _without_subscription_id(change: JSONRPCNotification) -> JSONRPCNotification:
    params = dict(change.params or {})
    meta = {key: value for key, value in params.pop("_meta", {}).items() if key != SUBSCRIPTION_ID_META_KEY}
    params |= {"_meta": meta} if meta else {}
    return change.model_copy(update={"params": params or None})
