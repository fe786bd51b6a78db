"""Tasks (SEP-2663): durable long-running calls for any tool of any server.

Names are imported on first use, so that `mcp-ext tasks --help` does not pay for the SDK.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcp_ext_plugins.tasks.client import TasksClient as TasksClient
    from mcp_ext_plugins.tasks.client import TaskStatus as TaskStatus
    from mcp_ext_plugins.tasks.extension import Tasks as Tasks

IDENTIFIER = "io.modelcontextprotocol/tasks"

_MODULES = {"TaskStatus": "client", "Tasks": "extension", "TasksClient": "client"}
__all__ = list(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
