"""The tools and resources that extensions add, as handlers that wrap the target's."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import HandlerResult, MCPServer, ResourceProvider, Server
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.extension import RequestHandler
from mcp.server.lowlevel.server import HandlerEntry
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.extension.context import Context
from mcp_ext_core.extension.principal import owner_of

SchemaLookup = Callable[[str], Mapping[str, Any] | None]


class Additions:
    def __init__(
        self, target: Server[Any], ask_target: RequestHandler, active: Sequence[Parts], state_keys: Sequence[str]
    ) -> None:
        self._state_keys = state_keys
        self._target = target
        self._ask_target = ask_target
        self.tool_bindings = [binding for parts in active for binding in parts.tool_bindings]
        self.tools = {tool.name: tool for parts in active for tool in parts.tools}
        self.resources = {resource.uri: resource for parts in active for resource in parts.resources}
        providers = [parts.extension for parts in active if isinstance(parts.extension, ResourceProvider)]
        self.has_providers = bool(providers)
        self._resource_wrappers: list[Any] = [sdk.ProvidedResources(target, provider) for provider in providers]
        self._resource_wrappers += [sdk.StaticResources(target, self.resources)] if self.resources else []

    @staticmethod
    def capabilities_of(active: Sequence[Parts]) -> list[str]:
        tools = any(parts.tools for parts in active)
        resources = any(parts.resources or isinstance(parts.extension, ResourceProvider) for parts in active)
        return ["tools"] * tools + ["resources"] * resources

    def schema_lookup(self, on_target: SchemaLookup | None) -> SchemaLookup | None:
        if on_target is None or not self.tools:
            return on_target
        return lambda name: self.tools[name].parameters if name in self.tools else on_target(name)

    def tool_handlers(self) -> dict[str, HandlerEntry[Any]]:
        if not self.tools:
            return {}
        return {
            "tools/list": HandlerEntry(types.PaginatedRequestParams, self._list_tools),
            "tools/call": HandlerEntry(types.CallToolRequestParams, self._call_tool),
        }

    def resource_handlers(self) -> dict[str, HandlerEntry[Any]]:
        if not self._resource_wrappers:
            return {}
        handler = self.with_resources(self._ask_target)
        return {
            "resources/list": HandlerEntry(types.PaginatedRequestParams, handler),
            "resources/templates/list": HandlerEntry(types.PaginatedRequestParams, handler),
            "resources/read": HandlerEntry(types.ReadResourceRequestParams, handler),
        }

    def with_resources(self, handler: RequestHandler) -> RequestHandler:
        for wrapper in reversed(self._resource_wrappers):
            handler = partial(wrapper, handler)
        return handler

    async def ask_side_server(self, method: str, ctx: Context, params: Any) -> HandlerResult:
        """List or call the added tools alone."""
        entry = self._side_server.get_request_handler(method)
        assert entry is not None
        return await entry.handler(ctx, params)

    @cached_property
    def _side_server(self) -> Server[Any]:
        return sdk.low_level(MCPServer(self._target.name, tools=list(self.tools.values()), log_level=None))

    @cached_property
    def _seal(self) -> RequestStateBoundary:
        # The SDK's default binding leaves out the tenant.
        security = RequestStateSecurity(
            keys=self._state_keys or [os.urandom(32)], bind_principal=lambda _: repr(owner_of(get_access_token()))
        )
        return RequestStateBoundary(security, default_audience=None)

    async def _list_tools(self, ctx: Context, params: types.PaginatedRequestParams) -> HandlerResult:
        page = sdk.result_dict(self._target, ctx.method, await self._ask_target(ctx, params))
        page["tools"] = [tool for tool in page["tools"] if tool.get("name") not in self.tools]
        if page.get("nextCursor") is None:
            page["tools"] += sdk.dump_result(await self.ask_side_server(ctx.method, ctx, params))["tools"]
        return page

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> HandlerResult:
        if params.name not in self.tools:
            return await self._ask_target(ctx, params)
        # These tools trust their `requestState`, as they may on an MCPServer, but this target does not seal it.
        return await self._seal(ctx, lambda ctx: self.ask_side_server(ctx.method, ctx, _call_params(ctx)))


def _call_params(ctx: Context) -> types.CallToolRequestParams:
    return types.CallToolRequestParams.model_validate(ctx.params, by_name=False)


async def nothing(ctx: Context, params: Any) -> HandlerResult:
    """The answer of a target that has no tools or resources."""
    match ctx.method:
        case "tools/list":
            return types.ListToolsResult(tools=[])
        case "resources/list":
            return types.ListResourcesResult(resources=[])
        case "resources/templates/list":
            return types.ListResourceTemplatesResult(resource_templates=[])
        case "resources/read":
            raise MCPError(types.INVALID_PARAMS, f"Unknown resource: {params.uri}", {"uri": params.uri})
    raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
