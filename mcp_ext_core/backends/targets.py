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
from mcp_ext_core.errors import HostError

if TYPE_CHECKING:
    from fastmcp import FastMCP

Target: TypeAlias = "MCPServer[Any] | Server[Any] | FastMCP[Any] | str | os.PathLike[str] | Sequence[str] | None"


def backend_for(target: Target, folder: Path) -> Backend:
    """A relative file is looked for in `folder`."""
    if target is None:
        return Backend(Server("mcp-ext", version=importlib_metadata.version("mcp-ext")))
    if isinstance(target, str | os.PathLike):
        target = import_server(os.fspath(target), folder, is_server)
    if isinstance(target, MCPServer):
        return MCPServerBackend(target)
    if isinstance(target, Server):
        return Backend(target)
    if is_server(target):
        from mcp_ext_core.backends.fastmcp import FastMCPBackend

        return FastMCPBackend(target)  # type: ignore[arg-type]
    raise HostError(f"A {type(target).__name__} cannot be served. Pass an MCPServer, a Server or a FastMCP server.")


def is_server(value: object) -> bool:
    # A FastMCP server can exist only if the target has imported FastMCP, so we never need to.
    fastmcp = getattr(sys.modules.get("fastmcp.server.server"), "FastMCP", Server)
    return isinstance(value, (MCPServer, Server, fastmcp))


def is_url(target: object) -> bool:
    return isinstance(target, str) and target.lower().startswith(("http://", "https://"))
