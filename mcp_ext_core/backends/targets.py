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


def upstream_for(target: object, config: Config, *, is_routed: bool = False) -> Upstream | None:
    """A URL or a command, with the config file's `[upstream]` table. None for any other target."""
    if isinstance(target, Upstream):
        return target.model_copy(update={"cwd": config.folder}) if is_routed and not target.cwd else target
    if isinstance(target, list | tuple):
        if not target:
            raise HostError("The command is empty. Name the program that serves MCP.")
        named: dict[str, Any] = {"command": [os.fspath(word) for word in target]}
    elif is_url(target):
        named = {"url": target}
    else:
        return None
    options = {"cwd": config.folder} if is_routed else config.table("upstream")
    try:
        return configure(Upstream, options | named, config.folder)
    except HostError as error:
        raise config.error(f"The upstream is not valid: {error}") from None


def backend_for(target: Target, config: Config, limits: Limits, *, is_routed: bool = False) -> Backend:
    """A routed backend is named in the config file: paths start there, `[upstream]` is not for it, it may be down."""
    if upstream := upstream_for(target, config, is_routed=is_routed):
        from mcp_ext_core.backends.upstream.backend import UpstreamBackend

        return UpstreamBackend(upstream, config.variables, limits, may_be_down=is_routed)
    if target is None:
        backend = Backend(Server("mcp-ext", version=importlib_metadata.version("mcp-ext")))
        backend.identity = str(config.path.resolve() if config.path else Path.cwd())
    elif isinstance(target, str | os.PathLike):
        folder, named = config.folder if is_routed else Path.cwd(), os.fspath(target)
        backend = _backend_of_object(import_server(named, folder, is_server))
        source = Path(named if named.endswith(".py") else named.rpartition(":")[0]).expanduser()
        backend.identity = f"{(folder / source).resolve()}:{backend.server.name}"
    else:
        backend = _backend_of_object(target)
    return backend


def _backend_of_object(target: object) -> Backend:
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
