"""The backend of a FastMCP server. Only such a target makes us import this module, and FastMCP."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import mcp_types as types
from fastmcp import FastMCP
from fastmcp.resources import Resource, ResourceContent, ResourceResult
from fastmcp.server.context import set_transport
from fastmcp.server.providers import Provider
from fastmcp.tools.base import InputRequiredToolResult, Tool, ToolResult
from mcp import MCPError
from mcp.server import HandlerResult
from mcp.server.lowlevel.server import HandlerEntry
from pydantic import Field
from starlette.applications import Starlette

from mcp_ext_core import sdk
from mcp_ext_core.backends.additions import Additions, nothing
from mcp_ext_core.backends.base import Backend
from mcp_ext_core.extension.context import Context


@dataclass
class _Request:
    """The SDK's view of the request, which FastMCP does not hand to providers."""

    ctx: Context
    params: Any
    additions: Additions
    error: MCPError | None = None


_request: ContextVar[_Request | None] = ContextVar("mcp_ext_request", default=None)


class FastMCPBackend(Backend):
    def __init__(self, target: FastMCP[Any]) -> None:
        super().__init__(sdk.low_level(target))
        self._target = target

    async def claims(self) -> set[str]:
        local = self._target.local_provider
        tools = {f"the tool {tool.name}" for tool in await local.list_tools()}
        return tools | {f"the resource {resource.uri}" for resource in await local.list_resources()}

    @contextmanager
    def adding(self, additions: Additions) -> Iterator[dict[str, HandlerEntry[Any]]]:
        # FastMCP's middleware runs inside its handlers, so only what comes from a provider passes through it.
        async def handle(ctx: Context, params: Any) -> HandlerResult:
            entry = self.server.get_request_handler(ctx.method)
            assert entry is not None
            token = _request.set(request := _Request(ctx, params, additions))
            try:
                result = await entry.handler(ctx, params)
            finally:
                _request.reset(token)
            if request.error:  # FastMCP has turned it into a tool result.
                raise request.error
            return result

        handlers = additions.tool_handlers() | additions.resource_handlers()
        provider = _AddedByExtensions(additions)
        if handlers:
            self._target.add_provider(provider)
        try:
            yield {method: replace(entry, handler=handle) for method, entry in handlers.items()}
        finally:
            if handlers:
                self._target.providers.remove(provider)

    def enter_stdio(self) -> None:
        set_transport("stdio")

    def http_app(self, allow_unauthenticated: bool) -> Starlette:
        return self._target.http_app(path="/mcp")


class _AddedTool(Tool):
    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        request = _request.get()
        assert request is not None  # The provider offers nothing outside a request.
        params = request.params.model_copy(update={"name": self.name, "arguments": arguments})
        try:
            result = await request.additions.ask_side_server("tools/call", request.ctx, params)
        except MCPError as error:
            request.error = error
            raise
        if isinstance(result, types.InputRequiredResult):
            return InputRequiredToolResult(result)
        return ToolResult.from_mcp_result(types.CallToolResult.model_validate(result))


class _AddedResource(Resource):
    result: types.ReadResourceResult | None = Field(default=None, exclude=True)

    async def read(self) -> ResourceResult:
        result = self.result
        assert result is not None  # Only a resource from `_get_resource` is read.
        contents = [ResourceContent(item.content, item.mime_type, item.meta) for item in sdk.result_to_contents(result)]
        return ResourceResult(contents, result.meta, ttl_ms=result.ttl_ms, cache_scope=result.cache_scope)


class _AddedByExtensions(Provider):
    def __init__(self, additions: Additions) -> None:
        super().__init__()
        self._additions = additions

    def _request(self) -> _Request | None:
        request = _request.get()
        return request if request and request.additions is self._additions else None

    async def _list_tools(self) -> Sequence[Tool]:
        if self._request() is None:
            return []
        fields = {"name", "title", "description", "parameters", "annotations", "icons", "meta", "output_schema"}
        return [_AddedTool(**{name: getattr(tool, name) for name in fields}) for tool in self._additions.tools.values()]

    async def _list_resources(self) -> Sequence[Resource]:
        if (request := self._request()) is None:
            return []
        ctx = replace(request.ctx, method="resources/list")
        page = types.ListResourcesResult.model_validate(await self._additions.with_resources(nothing)(ctx, None))
        return [
            _AddedResource(**resource.model_dump(exclude_none=True, exclude={"size"})) for resource in page.resources
        ]

    async def _get_resource(self, uri: str, version: Any = None) -> Resource | None:
        if (request := self._request()) is None:
            return None

        async def not_ours(ctx: Context, params: Any) -> None:
            return None

        ctx = replace(request.ctx, method="resources/read")
        result = await self._additions.with_resources(not_ours)(ctx, types.ReadResourceRequestParams(uri=uri))
        return _AddedResource.model_validate({"uri": uri, "name": uri, "result": result}) if result else None
