"""From what the user names to the backend that answers."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import importlib_metadata
from mcp.server import MCPServer, Server

from mcp_ext_core.backends.base import Backend
from mcp_ext_core.backends.mcpserver import MCPServerBackend
from mcp_ext_core.backends.python_source import import_server
from mcp_ext_core.backends.upstream.options import Upstream, is_url
from mcp_ext_core.errors import HostError
from mcp_ext_core.extension.options import configure
from mcp_ext_core.registry.config import Config
from mcp_ext_core.settings import Limits

if TYPE_CHECKING:
    from fastmcp import FastMCP

Target: TypeAlias = (
    "MCPServer[Any] | Server[Any] | FastMCP[Any] | Upstream | str | os.PathLike[str] | Sequence[str] | None"
)


def upstream_for(target: object, config: Config) -> Upstream | None:
    """A URL or a command, with the config file's `[upstream]` table. None for any other target."""
    if isinstance(target, Upstream):
        return target
    if isinstance(target, list | tuple):
        if not target:
            raise HostError("The command is empty. Name the program that serves MCP.")
        named: dict[str, Any] = {"command": [os.fspath(word) for word in target]}
    elif is_url(target):
        named = {"url": target}
    else:
        return None
    try:
        return configure(Upstream, config.table("upstream") | named, config.folder)
    except HostError as error:
        raise config.error(f"The upstream is not valid: {error}") from None


def backend_for(target: Target, config: Config, limits: Limits) -> Backend:
    if upstream := upstream_for(target, config):
        from mcp_ext_core.backends.upstream.backend import UpstreamBackend

        return UpstreamBackend(upstream, config.variables, limits)
    if target is None:
        return Backend(Server("mcp-ext", version=importlib_metadata.version("mcp-ext")))
    if isinstance(target, str | os.PathLike):
        target = import_server(os.fspath(target), Path.cwd(), is_server)
    if isinstance(target, MCPServer):
        return MCPServerBackend(target)
    if isinstance(target, Server):
        return Backend(target)
    if is_server(target):
        from mcp_ext_core.backends.fastmcp import FastMCPBackend

        return FastMCPBackend(target)  # type: ignore[arg-type]
    raise HostError(f"A {type(target).__name__} cannot be served. Pass a server object, a URL or a command.")


def is_server(value: object) -> bool:
    # A FastMCP server can exist only if the target has imported FastMCP, so we never need to.
    fastmcp = getattr(sys.modules.get("fastmcp.server.server"), "FastMCP", Server)
    return isinstance(value, (MCPServer, Server, fastmcp))
