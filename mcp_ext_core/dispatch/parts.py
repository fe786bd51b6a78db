"""All that one extension contributes, gathered once, so that a faulty extension fails before it is served."""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import mcp.server
from mcp.server import ExtensionMiddleware, MethodBinding
from mcp.server.mcpserver.tools import Tool
from pydantic_core import from_json, to_json

from mcp_ext_core.extension.base import BareInterceptor, Extension
from mcp_ext_core.extension.context import Context
from mcp_ext_core.extension.decorators import Intercepts, marked
from mcp_ext_core.registry.entry import Entry


class Parts:
    """Reads our extensions and plain SDK ones alike."""

    def __init__(self, entry: Entry, extension: mcp.server.Extension) -> None:
        self.entry = entry
        self.extension = extension
        self.methods: list[MethodBinding] = list(extension.methods())
        self.interceptors = list(marked(extension, Intercepts))
        self.layers: list[ExtensionMiddleware] = [
            layer for layer in extension.middleware_layers() if not isinstance(layer, BareInterceptor)
        ]
        self.tool_bindings = list(extension.tools())
        self.tools = [Tool.from_function(tool.fn, meta=tool.meta, **tool.kwargs) for tool in self.tool_bindings]
        self.resources = [binding.resource for binding in extension.resources()]
        ours = extension if isinstance(extension, Extension) else None
        self.routes = list(ours.routes()) if ours else []
        self.http_middleware = list(ours.http_middleware()) if ours else []
        self.adds_to_target = bool(ours and ours.adds_to_target)
        for name in ("requires_extensions", "requires_capabilities"):
            if isinstance(value := getattr(extension, name), str):
                raise TypeError(f"{name} must be a list: write [{value!r}]")

    def overrides(self, name: str) -> bool:
        return getattr(type(self.extension), name) is not getattr(mcp.server.Extension, name)

    def claims(self) -> Iterator[str]:
        """The names that no other extension may have."""
        yield from (f"the method {binding.method}" for binding in self.methods)
        yield from (f"the tool {tool.name}" for tool in self.tools)
        yield from (f"the resource {resource.uri}" for resource in self.resources)

    @cached_property
    def varies_by_client(self) -> bool:
        return "ctx" in inspect.signature(self.extension.settings).parameters

    def descriptor(self, ctx: Context | None = None) -> dict[str, Any]:
        """What to advertise to this request's client, or in general."""
        settings: Callable[..., object] = self.extension.settings
        if ctx is not None and self.varies_by_client:
            descriptor = settings(ctx=ctx)
        elif self.varies_by_client and inspect.signature(settings).parameters["ctx"].default is inspect.Parameter.empty:
            descriptor = {}
        else:
            descriptor = settings()
        if not isinstance(descriptor, dict):
            raise TypeError(f"settings() must return a dict, not {type(descriptor).__name__}")
        return dict(from_json(to_json(descriptor, inf_nan_mode="null")))
