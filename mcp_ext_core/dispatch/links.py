"""An extension's links of the chain: its interceptors, and the guards that the SDK defines."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import mcp.server
from mcp import MCPError
from mcp.server import ExtensionMiddleware, HandlerResult, Server
from mcp_types import INTERNAL_ERROR, CallToolRequestParams, CallToolResult, EmptyResult, InputRequiredResult

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.chain import Link
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.extension.context import CallNext, Context
from mcp_ext_core.extension.decorators import EVERY_METHOD, OnTools, Stage

_UNTYPED = EmptyResult()
"""Stands in for the typed params that an SDK layer hands on. Our chain reads them from the context."""


def links_of(parts: Parts, server: Server[Any], answers: Callable[[str], bool]) -> Iterator[tuple[Stage, Link]]:
    for mark, function in parts.interceptors:
        yield mark.stage, Link(mark.method, function)
    for layer in parts.layers:
        yield "guard", Link(EVERY_METHOD, partial(_run_layer, server, answers, layer))
    if parts.overrides("intercept_tool_call"):
        yield "guard", Link("tools/call", partial(_intercept_tool_call, parts.extension))


def crashed_links_of(parts: Parts, links: list[tuple[Stage, Link]]) -> Iterator[tuple[Stage, Link]]:
    """Once an extension has crashed, what needs it fails. Its interceptors are never just skipped."""

    async def refuse(ctx: Context, call_next: CallNext) -> HandlerResult:
        raise MCPError(INTERNAL_ERROR, f"The extension {parts.entry.id} has stopped; see the server's log")

    yield from ((stage, Link(link.method, refuse)) for stage, link in links)
    yield from (("guard", Link(binding.method, refuse)) for binding in parts.methods)
    if tools := frozenset(tool.name for tool in parts.tools):
        yield "guard", Link("tools/call", OnTools(tools, refuse))


async def _run_layer(
    server: Server[Any], answers: Callable[[str], bool], layer: ExtensionMiddleware, ctx: Context, call_next: CallNext
) -> HandlerResult:
    if ctx.method == "initialize" or not answers(ctx.method):  # The SDK promises a layer neither.
        return await call_next(ctx)
    return await sdk.Layer(server, layer)(lambda ctx, _: call_next(ctx), ctx, _UNTYPED)


async def _intercept_tool_call(extension: mcp.server.Extension, ctx: Context, call_next: CallNext) -> HandlerResult:
    params = CallToolRequestParams.model_validate(ctx.params, by_name=False)

    async def call_tool(inner: Context) -> HandlerResult:
        # As in the SDK, the tool gets `params`, edits included, whatever the context says.
        call = {**(ctx.params or {}), "name": params.name, "arguments": params.arguments}
        if params.arguments is None:
            del call["arguments"]
        result = await call_next(replace(inner, params=call))
        if result.get("resultType") == "input_required":
            return InputRequiredResult.model_validate(result, by_name=False)
        return CallToolResult.model_validate(result, by_name=False) if "content" in result else result

    return await extension.intercept_tool_call(params, ctx, call_tool)
