"""The backend of a FastMCP server. Only such a target makes us import this module, and FastMCP."""

import gc
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import mcp_types as types
from fastmcp import FastMCP
from fastmcp.apps import UI_EXTENSION_ID
from fastmcp.resources import Resource, ResourceContent, ResourceResult
from fastmcp.resources.base import InputRequiredResourceResult
from fastmcp.server.context import set_transport
from fastmcp.server.middleware.dereference import DereferenceRefsMiddleware
from fastmcp.server.providers import Provider
from fastmcp.tools.base import InputRequiredToolResult, Tool, ToolResult
from fastmcp.utilities.tasks import TASKS_EXTENSION_ID
from mcp import MCPError
from mcp.server import HandlerResult
from mcp.server.lowlevel.server import HandlerEntry
from pydantic import AnyUrl, PrivateAttr
from starlette.applications import Starlette

from mcp_ext_core import sdk
from mcp_ext_core.backends.additions import Additions, nothing
from mcp_ext_core.backends.base import Backend, Inventory
from mcp_ext_core.extension.context import Context


@dataclass
class _Request:
    """The SDK's view of the request, which FastMCP does not hand to providers."""

    ctx: Context
    params: Any
    additions: Additions
    error: Exception | None = None
    page: types.ListResourcesResult | None = None

    async def added_resources(self) -> types.ListResourcesResult:
        if self.page is None:  # FastMCP looks a resource up several times in one read.
            page = await self.additions.with_resources(nothing)(replace(self.ctx, method="resources/list"), None)
            self.page = types.ListResourcesResult.model_validate(page)
        return self.page

    def restore(self, result: HandlerResult) -> HandlerResult:
        """Put back what FastMCP loses: it makes a tool's error a result, and only logs a provider's."""
        is_listing = self.ctx.method == "resources/list"
        if self.error and (is_listing or getattr(result, "is_error", False)):
            raise self.error
        if is_listing and self.page and "cache_scope" in self.page.model_fields_set:
            return types.ListResourcesResult.model_validate(result).model_copy(update={"cache_scope": "private"})
        return result


_request: ContextVar[_Request | None] = ContextVar("mcp_ext_request", default=None)


class FastMCPBackend(Backend):
    def __init__(self, target: FastMCP[Any]) -> None:
        super().__init__(sdk.low_level(target))
        self._target = target

    def has_authentication(self) -> bool:
        return self._target.auth is not None or self.has_own_app()

    def has_own_app(self) -> bool:
        """FastMCP keeps no note of the apps that it has built, but the state of each points back to it."""
        holders = (holder for holder in gc.get_referrers(self._target) if isinstance(holder, dict))
        # A module, which has a `__name__`, may call its server `fastmcp_server` too.
        states = (holder for holder in holders if "__name__" not in holder and "built_by_mcp_ext" not in holder)
        return any(state.get("fastmcp_server") is self._target for state in states)

    def inner_guards(self) -> str | None:
        for middleware in self._target.middleware:
            if type(middleware) is not DereferenceRefsMiddleware:  # FastMCP's own, which only rewrites schemas.
                return f"FastMCP middleware ({type(middleware).__name__})"
        # FastMCP does not tell which of its extensions intercept calls. It advertises Apps without having one.
        if extensions := self.capabilities().get("extensions", {}).keys() - {UI_EXTENSION_ID}:
            return f"FastMCP extensions ({min(extensions)})"
        return super().inner_guards()

    def expect_extensions(self, identifiers: Collection[str]) -> None:
        if TASKS_EXTENSION_ID in identifiers:
            sdk.allow_task_tools(self._target)

    async def inventory(self) -> Inventory:
        local = self._target.local_provider
        return Inventory(
            [tool.name for tool in await local.list_tools()],
            [str(resource.uri) for resource in await local.list_resources()],
            # Other providers may answer by caller, and transforms may rename.
            has_all_tools=self._target.providers == [local] and not self._target.transforms,
        )

    async def task_support(self) -> dict[str, str]:
        marked = (tool for tool in await self._target.get_tasks() if isinstance(tool, Tool))
        return {tool.name: tool.task_config.mode for tool in marked if tool.task_config.supports_tasks()}

    @contextmanager
    def adding(self, additions: Additions) -> Iterator[dict[str, HandlerEntry[Any]]]:
        # FastMCP's middleware runs inside its handlers, so only what comes from a provider passes through it.
        async def handle(ctx: Context, params: Any) -> HandlerResult:
            entry = self.server.get_request_handler(ctx.method)
            assert entry is not None
            if (providers := self._target.providers)[-1] is not provider:  # Ours takes the URIs that are left.
                providers.sort(key=lambda other: other is provider)
            token = _request.set(request := _Request(ctx, params, additions))
            try:
                result = await entry.handler(ctx, params)
            finally:
                _request.reset(token)
            return request.restore(result)

        handlers = additions.tool_handlers() | additions.resource_handlers()
        provider = _AddedByExtensions(self._target, additions)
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
        if self._target.auth is None:
            super().http_app(allow_unauthenticated)  # Refuses an app that may be wrapped in authentication.
        app = self._target.http_app(path="/mcp")
        app.state.built_by_mcp_ext = True
        return app


class _AddedTool(Tool):
    async def run(self, arguments: dict[str, Any]) -> ToolResult:
        request = _request.get()
        assert request is not None  # The provider offers nothing outside a request.
        params = request.params.model_copy(update={"name": self.name, "arguments": arguments})
        try:
            result = await request.additions.ask_side_server("tools/call", request.ctx, params)
        except MCPError as error:
            if self.name == getattr(request.params, "name", None):  # Not when another tool has called this one.
                request.error = error
            raise
        if isinstance(result, types.InputRequiredResult):
            return InputRequiredToolResult(result)
        return ToolResult.from_mcp_result(types.CallToolResult.model_validate(result))


class _AddedContents(ResourceResult):
    """FastMCP would give every part the URI that was asked for."""

    _uris: Sequence[str] = PrivateAttr(())

    def to_mcp_result(self, uri: AnyUrl | str) -> types.ReadResourceResult:
        result = super().to_mcp_result(uri)
        if len(self._uris) == len(result.contents):  # Middleware may have edited them.
            for part, own in zip(result.contents, self._uris, strict=True):
                part.uri = own
        return result


class _AddedResource(Resource):
    spelled: str
    """The URI before FastMCP normalised it."""
    size: int | None = None

    def to_mcp_resource(self, **overrides: Any) -> types.Resource:
        return super().to_mcp_resource(**overrides).model_copy(update={"size": self.size})

    async def read(self) -> ResourceResult:
        request = _request.get()
        assert request is not None
        params = types.ReadResourceRequestParams(uri=self.spelled)
        if request.ctx.method == "resources/read":  # It may carry answers to an earlier `input_required`.
            params = request.params.model_copy(update={"uri": self.spelled})
        read = await request.additions.with_resources(nothing)(replace(request.ctx, method="resources/read"), params)
        if isinstance(read, types.InputRequiredResult):
            return InputRequiredResourceResult(read)
        result = types.ReadResourceResult.model_validate(read)
        parts = [ResourceContent(part.content, part.mime_type, part.meta) for part in sdk.result_to_contents(result)]
        hints = {name: getattr(result, name) for name in result.model_fields_set & {"ttl_ms", "cache_scope"}}
        contents = _AddedContents(contents=parts, meta=result.meta, **hints)
        contents._uris = [part.uri for part in result.contents]
        return contents


class _AddedByExtensions(Provider):
    def __init__(self, target: FastMCP[Any], additions: Additions) -> None:
        super().__init__()
        self._target = target
        self._additions = additions
        self._has_resources = bool(additions.resource_handlers())
        fields = {"name", "title", "description", "parameters", "annotations", "icons", "meta", "output_schema"}
        self._tools = [
            _AddedTool(**{name: getattr(tool, name) for name in fields}) for tool in additions.tools.values()
        ]
        fields = {"uri", "name", "title", "description", "mime_type", "annotations", "icons", "meta"}
        fixed = (
            _AddedResource(spelled=uri, **resource.model_dump(include=fields, exclude_none=True))
            for uri, resource in additions.resources.items()
        )
        # FastMCP asks us at every read, of the target's resources too, and listing ours for that is slow.
        self._fixed = {uri: resource for resource in fixed for uri in (resource.spelled, str(resource.uri))}

    def _request(self) -> _Request | None:
        request = _request.get()
        return request if request and request.additions is self._additions else None

    async def _list_tools(self) -> Sequence[Tool]:
        return self._tools if self._request() else []

    async def _list_resources(self) -> Sequence[Resource]:
        if not self._has_resources or (request := self._request()) is None:
            return []
        try:
            page = await request.added_resources()
        except Exception as error:
            request.error = error
            return []
        return [_AddedResource(spelled=item.uri, **item.model_dump(exclude_none=True)) for item in page.resources]

    async def _get_resource(self, uri: str, version: Any = None) -> Resource | None:
        """FastMCP looks a resource up before its middleware has allowed the read, so nothing is read here."""
        if not self._has_resources or self._request() is None:
            return None
        if uri in self._fixed or not self._additions.has_providers:
            return self._fixed.get(uri)
        listed = await super()._get_resource(uri, version)
        if listed or await self._target.get_resource_template(uri):
            return listed
        # Only reading tells whether a provider has it. A resource of the target comes before this one.
        return _AddedResource.model_validate({"uri": uri, "name": uri, "spelled": uri})
