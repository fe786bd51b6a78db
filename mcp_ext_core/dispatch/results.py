"""What the SDK's runner does to a handler's result, for results that never pass through it."""

from typing import Any

from mcp import MCPError
from mcp.server import HandlerResult, Server
from mcp_types import CORE_RESULT_TYPES, INTERNAL_ERROR, SERVER_INFO_META_KEY
from mcp_types.methods import CACHEABLE_METHODS, SERVER_RESULTS, validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from mcp_ext_core import sdk
from mcp_ext_core.extension.context import Context
from mcp_ext_core.extension.options import explain
from mcp_ext_core.log import logger

MODERN_FIELDS = ("resultType", "ttlMs", "cacheScope")


class Finished(dict[str, Any]):
    """A result that another backend's runner has already checked."""


def fit_to_era(server: Server[Any], ctx: Context, result: HandlerResult) -> dict[str, Any]:
    """Add the fields that this client's era requires, and drop those that it lacks. Unknown fields stay."""
    fitted = sdk.dump_result(sdk.with_cache_hint(result, server.cache_hints.get(ctx.method)))
    if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
        if fitted.setdefault("resultType", "complete") == "complete" and ctx.method in CACHEABLE_METHODS:
            fitted = {"ttlMs": 0, "cacheScope": "private"} | fitted
        if isinstance(meta := fitted.get("_meta") or {}, dict) and SERVER_INFO_META_KEY not in meta:
            fitted["_meta"] = {**meta, SERVER_INFO_META_KEY: server.server_info_stamp}
    elif (ctx.method, ctx.protocol_version) in SERVER_RESULTS:
        for field in MODERN_FIELDS:
            fitted.pop(field, None)
    return fitted


def check_result(ctx: Context, result: dict[str, Any]) -> None:
    """Fail the request rather than send a core result that the client cannot read."""
    is_task = "task" in result and "task" in (ctx.params or {})  # The 2025-11-25 form, which has no resultType.
    is_core = result.get("resultType", "complete") in CORE_RESULT_TYPES and not is_task
    if is_core and (ctx.method, ctx.protocol_version) in SERVER_RESULTS:
        try:
            validate_server_result(ctx.method, ctx.protocol_version, result)
        except ValidationError as error:
            logger.error("An interceptor of %s returned an invalid result: %s", ctx.method, explain(error))
            raise MCPError(INTERNAL_ERROR, "Handler returned an invalid result") from None
