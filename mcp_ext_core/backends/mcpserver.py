"""The backend of the SDK's `MCPServer`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakSet

from mcp.server import MCPServer
from mcp.server.lowlevel.server import HandlerEntry
from mcp.server.mcpserver.exceptions import ToolError
from starlette.applications import Starlette

from mcp_ext_core import sdk
from mcp_ext_core.backends.additions import Additions
from mcp_ext_core.backends.base import Backend, Inventory

_served_by_us: WeakSet[MCPServer[Any]] = WeakSet()
"""Building our app leaves the same trace on a server as building its own."""


class MCPServerBackend(Backend):
    def __init__(self, target: MCPServer[Any]) -> None:
        super().__init__(sdk.low_level(target))
        self._target = target

    def has_authentication(self) -> bool:
        return self._target.settings.auth is not None or self.has_own_app()

    def has_own_app(self) -> bool:
        return self._target not in _served_by_us and super().has_own_app()

    async def inventory(self) -> Inventory:
        tools, resources = await self._target.list_tools(), await self._target.list_resources()
        return Inventory([tool.name for tool in tools], [resource.uri for resource in resources], has_all_tools=True)

    @contextmanager
    def adding(self, additions: Additions) -> Iterator[dict[str, HandlerEntry[Any]]]:
        # The target's own `intercept_tool_call` guards are inside its handler, so our tools must be inside it too.
        with ExitStack() as added:
            for name, binding in zip(additions.tools, additions.tool_bindings, strict=True):
                self._target.add_tool(binding.fn, meta=binding.meta, **binding.kwargs)
                added.callback(self._remove_tool, name)
            yield additions.resource_handlers()

    def _remove_tool(self, name: str) -> None:
        with suppress(ToolError):  # The target may have removed it.
            self._target.remove_tool(name)

    def http_app(self, allow_unauthenticated: bool) -> Starlette:
        if self._target.settings.auth is None:
            super().http_app(allow_unauthenticated)  # Refuses an app that may be wrapped in authentication.
        if not self.has_own_app():
            _served_by_us.add(self._target)
        return self._target.streamable_http_app()
