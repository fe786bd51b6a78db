"""One set of capabilities for all variants, and the answers of a variant that lacks one of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import anyio
from mcp.server.subscriptions import SUBSCRIPTION_ID_META_KEY

from mcp_ext_core import Context, notify
from mcp_ext_plugins.variants.errors import unknown

NEEDS = {
    "completion/complete": "completions",
    "prompts/get": "prompts",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/read": "resources",
    "resources/subscribe": "resources.subscribe",
    "resources/templates/list": "resources",
    "resources/unsubscribe": "resources.subscribe",
    "subscriptions/listen": "tools.listChanged prompts.listChanged resources.listChanged resources.subscribe",
    "tools/call": "tools",
    "tools/list": "tools",
}
"""The capabilities of which any one promises a method."""


def union(each: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """A flag is on if it is on anywhere. Of other values, such as an extension's descriptor, the first wins."""
    united: dict[str, Any] = {}
    for capabilities in each:
        for name, details in capabilities.items():
            if isinstance(known := united.setdefault(name, details), dict) and isinstance(details, dict):
                united[name] = details | known | {flag: True for flag, value in details.items() if value is True}
    return united


def promises(capabilities: Mapping[str, Any], method: str) -> bool:
    paths = (path.partition(".") for path in NEEDS.get(method, "").split())
    return any(name in capabilities and (not flag or capabilities[name].get(flag)) for name, _, flag in paths)


async def answer_as_empty(ctx: Context, variant_id: str) -> dict[str, Any]:
    """For a method of `NEEDS` that another variant has made the server promise."""
    params = ctx.params or {}
    match ctx.method:
        case "tools/call" | "prompts/get":
            raise unknown(ctx.method.partition("s/")[0], params["name"], variant_id)
        case "resources/read":
            raise unknown("resource", params["uri"], variant_id)
        case "tools/list" | "prompts/list" | "resources/list":
            return {ctx.method.removesuffix("/list"): []}
        case "resources/templates/list":
            return {"resourceTemplates": []}
        case "completion/complete":
            return {"completion": {"values": []}}
        case "subscriptions/listen":
            nothing = {"notifications": {}, "_meta": {SUBSCRIPTION_ID_META_KEY: ctx.request_id}}
            await notify(ctx, "notifications/subscriptions/acknowledged", nothing)
            await anyio.sleep_forever()
    return {}
