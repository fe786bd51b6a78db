"""Translating for a 2026-07-28 client whose upstream knows only `initialize`."""

from collections.abc import Mapping
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp_types.methods import INPUT_REQUIRED_METHODS
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from mcp_ext_core.backends.upstream.callers import Caller
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.backends.upstream.rounds import as_input_request
from mcp_ext_core.extension.context import Context

RESOURCE_NOT_FOUND = -32002
_RESERVED_CODES = range(-32099, -32019)
_ENVELOPE = (
    types.PROTOCOL_VERSION_META_KEY,
    types.CLIENT_CAPABILITIES_META_KEY,
    types.CLIENT_INFO_META_KEY,
    types.LOG_LEVEL_META_KEY,
)
_REMOVED_NOTIFICATIONS = ("notifications/elicitation/complete", "notifications/tasks/status")
_VISIT = "visit-"


def discover_result(link: Link) -> dict[str, Any]:
    kept = {key: value for key, value in link.greeting.items() if key not in ("protocolVersion", "serverInfo")}
    return kept | {
        "supportedVersions": list(MODERN_PROTOCOL_VERSIONS),
        "capabilities": without_tasks(link.capabilities),
    }


def without_tasks(capabilities: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in capabilities.items() if name != "tasks"}


def callable_without_task(tool: dict[str, Any]) -> dict[str, Any]:
    """Older clients refuse to call a tool that demands a task, unless they can ask for one."""
    return {key: value for key, value in tool.items() if key != "execution"} if demands_task(tool) else tool


def demands_task(tool: Mapping[str, Any]) -> bool:
    return (tool.get("execution") or {}).get("taskSupport") == "required"


def params_for(ctx: Context) -> dict[str, Any] | None:
    params = dict(ctx.params or {})
    meta = {key: value for key, value in (params.pop("_meta", None) or {}).items() if key not in _ENVELOPE}
    if ctx.method in INPUT_REQUIRED_METHODS:
        for key, answer in (params.pop("inputResponses", None) or {}).items():
            if key.startswith(_VISIT) and answer.get("action") != "accept":
                raise MCPError(types.INVALID_REQUEST, "The user did not open the page that this request needs")
    return (params | {"_meta": meta} if meta else params) or None


def translate_error(ctx: Context, caller: Caller, error: MCPError) -> dict[str, Any]:
    """Raise the error in a form that this era allows, or return the round that takes its place."""
    if error.code == RESOURCE_NOT_FOUND:
        raise MCPError(types.INVALID_PARAMS, error.message, error.data)
    data = error.data if isinstance(error.data, dict) else {}
    pages = data.get("elicitations")
    if error.code == types.URL_ELICITATION_REQUIRED and pages and ctx.method in INPUT_REQUIRED_METHODS:
        if "url" not in (caller.profile.capabilities.get("elicitation") or {}):
            needed: dict[str, Any] = {"requiredCapabilities": {"elicitation": {"url": {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, error.message, needed)
        visits = {f"{_VISIT}{index}": as_input_request("elicitation/create", page) for index, page in enumerate(pages)}
        return {"resultType": "input_required", "inputRequests": visits}
    means_the_same = error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY and "requiredCapabilities" in data
    if error.code in _RESERVED_CODES and not means_the_same:  # The specification has since taken this range for itself.
        raise MCPError(types.INTERNAL_ERROR, f"{error.message} (upstream error {error.code})", error.data)
    raise error


def is_deliverable(caller: Caller, link: Link, message: types.JSONRPCNotification, *, during_call: bool) -> bool:
    """A shared upstream logs at the lowest level that any client asked for, so each client's level is ours to apply."""
    if caller.profile.is_modern == link.is_modern and link.is_private:
        return True
    if message.method == "notifications/message":
        return caller.wants_log((message.params or {}).get("level")) and (during_call or not caller.profile.is_modern)
    if message.method == "notifications/progress":
        return during_call
    return message.method not in _REMOVED_NOTIFICATIONS
