"""Translating for a client of the handshake era whose upstream knows only 2026-07-28."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION

from mcp_ext_core import sdk
from mcp_ext_core.backends.upstream.callers import Caller
from mcp_ext_core.backends.upstream.link import Link
from mcp_ext_core.backends.upstream.old_upstream import RESOURCE_NOT_FOUND
from mcp_ext_core.dispatch.results import MODERN_FIELDS
from mcp_ext_core.extension.context import Context

_MAX_ROUNDS = 100


def server_info(link: Link) -> dict[str, Any]:
    stamp = (link.greeting.get("_meta") or {}).get(types.SERVER_INFO_META_KEY)
    return link.greeting.get("serverInfo") or stamp or {"name": "upstream", "version": ""}


def initialize_result(link: Link, caller: Caller) -> dict[str, Any]:
    wanted = caller.profile.version
    version = wanted if wanted in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
    kept = {key: value for key, value in _older(link.greeting).items() if key != "supportedVersions"}
    return kept | {"protocolVersion": version, "serverInfo": server_info(link)}


async def call_in_rounds(
    ctx: Context, caller: Caller, link: Link, send: Callable[[Mapping[str, Any]], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    """Put each `input_required` round to the client as requests, until there is a result."""
    params = link.enveloped({key: value for key, value in (ctx.params or {}).items() if key != "task"})
    if level := caller.log_level or ("debug" if link.is_private or link.is_http else None):  # As before setLevel.
        params["_meta"][types.LOG_LEVEL_META_KEY] = level
    retry: dict[str, Any] = {}
    for _ in range(_MAX_ROUNDS):
        try:
            result = await send(params | retry)
        except MCPError as error:
            if ctx.method == "resources/read" and error.code == types.INVALID_PARAMS and _names_a_uri(error.data):
                raise MCPError(RESOURCE_NOT_FOUND, error.message, error.data) from None
            raise
        if result.get("resultType") != "input_required":
            return _with_object_output(ctx, link, _older(result))
        retry = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
        if questions := result.get("inputRequests"):
            retry["inputResponses"] = {key: await _ask(ctx, question) for key, question in questions.items()}
        else:
            await asyncio.sleep(0.25)  # The upstream is shedding load.
    raise MCPError(types.INTERNAL_ERROR, f"The upstream still wanted input after {_MAX_ROUNDS} rounds")


def _names_a_uri(data: object) -> bool:
    return isinstance(data, dict) and "uri" in data


async def _ask(ctx: Context, question: Mapping[str, Any]) -> dict[str, Any]:
    params = question.get("params")
    if params and params.get("mode") == "url":
        params = {"elicitationId": secrets.token_urlsafe(16), **params}
    return await sdk.send_request(ctx.session, question["method"], params)


def _older(result: Mapping[str, Any]) -> dict[str, Any]:
    older = {key: value for key, value in result.items() if key not in MODERN_FIELDS}
    if isinstance(meta := older.pop("_meta", None), dict) and meta.keys() - {types.SERVER_INFO_META_KEY}:
        older["_meta"] = {key: value for key, value in meta.items() if key != types.SERVER_INFO_META_KEY}
    return older


def _with_object_output(ctx: Context, link: Link, result: dict[str, Any]) -> dict[str, Any]:
    """Before 2026-07-28 structured output is an object, so anything else goes inside one, as the SDKs do it."""
    if ctx.method == "tools/list":
        result["tools"] = [
            tool | {"outputSchema": sdk.wrap_output_schema(tool["outputSchema"])} if _needs_wrapper(tool) else tool
            for tool in result.get("tools", [])
        ]
    elif ctx.method == "tools/call" and "structuredContent" in result:
        tool = link.tools.get((ctx.params or {})["name"], {})
        if _needs_wrapper(tool) or not isinstance(result["structuredContent"], dict):
            result["structuredContent"] = {"result": result["structuredContent"]}
    return result


def _needs_wrapper(tool: Mapping[str, Any]) -> bool:
    return isinstance(schema := tool.get("outputSchema"), dict) and schema.get("type") != "object"
