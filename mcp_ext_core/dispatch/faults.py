"""Keeping a fault to the request that met it."""

import asyncio

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, METHOD_NOT_FOUND

from mcp_ext_core.log import logger


def internal_error(culprit: str, error: BaseException) -> BaseException:
    """Log `error` and return what to raise for it: -32603 with no detail, unless the request is being cancelled."""
    task = asyncio.current_task()
    if isinstance(error, GeneratorExit) or (isinstance(error, asyncio.CancelledError) and task and task.cancelling()):
        return error
    logger.error("%s failed", culprit, exc_info=error)
    return MCPError(INTERNAL_ERROR, "Internal server error")


def method_not_found(method: str) -> MCPError:
    return MCPError(METHOD_NOT_FOUND, "Method not found", method)
