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


def offered_changes(link: Link) -> list[str]:
    capabilities = link.capabilities
    return [method for method, (name, _) in LIST_CHANGES.items() if (capabilities.get(name) or {}).get("listChanged")]


async def resubscribe(group: Group) -> dict[str, MCPError]:
    """Bring each link in line with the watchers, since any may run the call that changes something.

    Returns the URIs that all of them refused.
    """
    async with group.resubscribing:
        links = [link for link in group.links if link.takes_calls and (group.watchers or link.subscribed)]
        refusals = await asyncio.gather(
            *((_listen_again if link.is_modern else _subscribe)(link, group) for link in links)
        )
    return {
        uri: error for refused in refusals for uri, error in refused.items() if all(uri in each for each in refusals)
    }


async def _subscribe(link: Link, group: Group) -> dict[str, MCPError]:
    refused = {}
    for uri in sorted(link.subscribed - group.watched_uris):
        link.subscribed.discard(uri)
        with suppress(MCPError):
            await link.request("resources/unsubscribe", {"uri": uri})
    for uri in sorted(group.watched_uris - link.subscribed):
        link.finish_handshake()
        try:
            await link.request("resources/subscribe", {"uri": uri})
            link.subscribed.add(uri)
        except MCPError as error:
            refused[uri] = error
    return refused


async def _listen_again(link: Link, group: Group) -> dict[str, MCPError]:
    """A newer upstream refuses no URI: it leaves out what it will not report."""
    uris, previous = group.watched_uris, link.listening
    wanted: dict[str, object] = {LIST_CHANGES[method][1]: True for method in offered_changes(link)}
    wanted |= {"resourceSubscriptions": sorted(uris)} if uris else {}
    if previous and uris == link.subscribed:
        return {}
    link.subscribed, link.listening = uris, None
    try:
        if wanted:  # The new stream opens before the old one closes, so that no change falls between them.
            acknowledged = asyncio.Event()
            link.listening = asyncio.create_task(_listen(link, group, wanted, acknowledged))
            with suppress(TimeoutError):
                await asyncio.wait_for(acknowledged.wait(), 5 * _RELISTEN_DELAY)
    finally:
        if previous:
            previous.cancel()
    return {}


async def _listen(link: Link, group: Group, wanted: dict[str, object], acknowledged: asyncio.Event) -> None:
    while link.takes_calls:
        link.start(call := Call("subscriptions/listen"), link.enveloped({"notifications": wanted}))
        try:
            while isinstance(message := await call.next(), JSONRPCNotification):
                acknowledged.set()
                if message.method in LISTEN_STREAM_METHODS:
                    await group.publish(_without_subscription_id(message))
        finally:
            link.release(call)
        was_refused = isinstance(message, JSONRPCError) and not acknowledged.is_set()
        acknowledged.set()
        if was_refused:
            return
        await asyncio.sleep(_RELISTEN_DELAY)


def with_subscription_id(fields: Mapping[str, Any] | None, request_id: RequestId | None) -> dict[str, Any]:
    fields = fields or {}
    return {**fields, "_meta": {**(fields.get("_meta") or {}), SUBSCRIPTION_ID_META_KEY: request_id}}


def _without_subscription_id(change: JSONRPCNotification) -> JSONRPCNotification:
    params = dict(change.params or {})
    meta = {key: value for key, value in params.pop("_meta", {}).items() if key != SUBSCRIPTION_ID_META_KEY}
    params |= {"_meta": meta} if meta else {}
    return change.model_copy(update={"params": params or None})
