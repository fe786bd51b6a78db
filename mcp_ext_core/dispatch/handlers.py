"""The handlers of extension methods."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from mcp import MCPError, Method
from mcp.server import HandlerResult, MethodBinding
from mcp.server.lowlevel.server import HandlerEntry
from pydantic import BaseModel

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.faults import internal_error, method_not_found
from mcp_ext_core.extension.context import Context


class Handlers:
    def __init__(self, bindings: Iterable[MethodBinding] = ()) -> None:
        self.requests: dict[str, HandlerEntry[Any]] = {}
        self.notifications: dict[str, HandlerEntry[Any]] = {}
        self.declared: dict[str, Method[Any, Any]] = {}
        self._bindings: dict[str, MethodBinding] = {}
        for binding in bindings:
            self._bindings[binding.method] = binding
            handler, table = partial(_handle, binding), self.requests
            if isinstance(binding, sdk.DeclaredBinding):
                self.declared[binding.method] = binding.declaration
                handler = partial(sdk.check_method_result, self.declared, handler)
                table = self.notifications if binding.declaration.result_type is None else table
            table[binding.method] = HandlerEntry(binding.params_type, handler)

    def __contains__(self, method: str) -> bool:
        return method in self._bindings

    def serves(self, ctx: Context) -> bool:
        """A method that we have in one era only must not hide an upstream's method of that name in the other."""
        return ctx.method in self._bindings and _exists_for(self._bindings[ctx.method], ctx)


def _exists_for(binding: MethodBinding, ctx: Context) -> bool:
    return not binding.protocol_versions or ctx.protocol_version in binding.protocol_versions


async def _handle(binding: MethodBinding, ctx: Context, params: BaseModel) -> HandlerResult:
    if not _exists_for(binding, ctx):
        raise method_not_found(ctx.method)
    try:
        return await binding.handler(ctx, params)
    except MCPError:
        raise
    except BaseException as error:  # A ValidationError too: the params were valid, so it is not the client's fault.
        raise internal_error(f"The handler of {ctx.method}", error) from None
