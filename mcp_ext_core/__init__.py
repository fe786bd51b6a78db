"""The extension host for the Model Context Protocol.

Names are imported on first use, so that commands which need no SDK do not pay for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcp_ext_core.backends.upstream.options import Upstream as Upstream
    from mcp_ext_core.client import Client as Client
    from mcp_ext_core.client import connect as connect
    from mcp_ext_core.dispatch.routed import RoutedBackend as RoutedBackend
    from mcp_ext_core.errors import HostError as HostError
    from mcp_ext_core.extension.authentication import Authentication as Authentication
    from mcp_ext_core.extension.base import Extension as Extension
    from mcp_ext_core.extension.channels import redirect as redirect
    from mcp_ext_core.extension.channels import session_state as session_state
    from mcp_ext_core.extension.context import CallNext as CallNext
    from mcp_ext_core.extension.context import Context as Context
    from mcp_ext_core.extension.context import client_descriptor as client_descriptor
    from mcp_ext_core.extension.context import notify as notify
    from mcp_ext_core.extension.context import require_client as require_client
    from mcp_ext_core.extension.decorators import intercept as intercept
    from mcp_ext_core.extension.decorators import method as method
    from mcp_ext_core.extension.decorators import notification as notification
    from mcp_ext_core.extension.options import Duration as Duration
    from mcp_ext_core.extension.options import SecretKey as SecretKey
    from mcp_ext_core.extension.principal import Principal as Principal
    from mcp_ext_core.extension.principal import principal as principal
    from mcp_ext_core.host import Host as Host
    from mcp_ext_core.registry.entry import Entry as Entry
    from mcp_ext_core.registry.hooks import hookimpl as hookimpl
    from mcp_ext_core.registry.hooks import hookspec as hookspec
    from mcp_ext_core.registry.ids import is_valid_extension_id as is_valid_extension_id
    from mcp_ext_core.registry.selection import discover as discover
    from mcp_ext_core.sdk import with_outgoing as with_outgoing

_MODULES = {
    "Authentication": "extension.authentication",
    "CallNext": "extension.context",
    "Client": "client",
    "Context": "extension.context",
    "Duration": "extension.options",
    "Entry": "registry.entry",
    "Extension": "extension.base",
    "Host": "host",
    "HostError": "errors",
    "Principal": "extension.principal",
    "RoutedBackend": "dispatch.routed",
    "SecretKey": "extension.options",
    "Upstream": "backends.upstream.options",
    "client_descriptor": "extension.context",
    "connect": "client",
    "discover": "registry.selection",
    "hookimpl": "registry.hooks",
    "hookspec": "registry.hooks",
    "intercept": "extension.decorators",
    "is_valid_extension_id": "registry.ids",
    "method": "extension.decorators",
    "notification": "extension.decorators",
    "notify": "extension.context",
    "principal": "extension.principal",
    "redirect": "extension.channels",
    "require_client": "extension.context",
    "session_state": "extension.channels",
    "with_outgoing": "sdk",
}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # Type checkers would otherwise accept any name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import_module(f"{__name__}.registry.metadata").skip_unreadable_entry_points()
        globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
