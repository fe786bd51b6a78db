"""The backend of a low-level `Server`. The others differ from it in a few places each."""

import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mcp.server import HandlerResult, Server
from mcp.server.lowlevel.server import HandlerEntry
from mcp_types import JSONRPCRequest
from mcp_types.methods import SPEC_CLIENT_NOTIFICATION_METHODS
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.applications import Starlette

from mcp_ext_core import sdk
from mcp_ext_core.backends.additions import Additions, nothing
from mcp_ext_core.errors import HostError
from mcp_ext_core.extension.context import Context


class Inventory(NamedTuple):
    """The target's tools and resources, as far as they are known without a request."""

    tools: Collection[str] = ()
    resources: Collection[str] = ()
    has_all_tools: bool = False


class Backend:
    relays = False
    """Whether messages go to `relay`, and not to the runner's handlers."""

    def __init__(self, server: Server[Any]) -> None:
        self.server = server
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        self.identity = f"{Path(script).resolve() if script else Path.cwd()}:{server.name}"
        """What stays the same between starts. `backend_for` knows better for a target that was named."""

    def check(self) -> None:
        """Raise `HostError` for what is plainly wrong before the start."""

    async def expect_one_client(self, first_request: Callable[[], Awaitable[JSONRPCRequest | None]]) -> None:
        """Called before the lifespan, behind stdio."""

    def expect_extensions(self, identifiers: Collection[str]) -> None:
        """Called before the lifespan, with the extensions that are on."""

    async def inventory(self) -> Inventory:
        return Inventory()

    async def task_support(self) -> dict[str, str]:
        """The tools that their author marked as tasks, each as "optional" or "required"."""
        return {}

    def lifespan(self) -> AbstractAsyncContextManager[Any]:
        return self.server.lifespan(self.server)

    def capabilities(self) -> dict[str, Any]:
        """What the target advertises on its own."""
        return self.server.get_capabilities().model_dump(by_alias=True, mode="json", exclude_none=True)

    def capabilities_for(self, protocol_version: str) -> dict[str, Any]:
        if protocol_version in MODERN_PROTOCOL_VERSIONS:
            return sdk.dump_result(self.server.get_capabilities(protocol_version=protocol_version))
        return sdk.dump_result(self.server.create_initialization_options().capabilities)

    def inner_guards(self) -> str | None:
        """Names guards that run inside the target's handlers, and so would not see what another backend answers."""
        return "SDK extensions that intercept requests" if sdk.has_handler_guards(self.server) else None

    def has_authentication(self) -> bool:
        """An HTTP app that the target has built counts, since we cannot see what was wrapped around it."""
        return self.has_own_app()

    def has_own_app(self) -> bool:
        try:
            return self.server.session_manager is not None
        except RuntimeError:
            return False

    def has_handler(self, method: str) -> bool:
        return bool(self.server.get_request_handler(method) or self.server.get_notification_handler(method))

    def answers(self, method: str) -> bool:
        return self.has_handler(method) or method in SPEC_CLIENT_NOTIFICATION_METHODS

    @contextmanager
    def adding(self, additions: Additions) -> Iterator[dict[str, HandlerEntry[Any]]]:
        """Serve the extensions' tools and resources inside the target's guards. Yields the handlers to replace."""
        yield additions.tool_handlers() | additions.resource_handlers()

    async def ask(self, ctx: Context, params: Any) -> HandlerResult:
        """The target's own answer about tools or resources, which the additions wrap."""
        entry = self.server.get_request_handler(ctx.method)
        return await (entry.handler if entry else nothing)(ctx, params)

    async def relay(self, ctx: Context) -> HandlerResult:
        raise NotImplementedError

    def enter_stdio(self) -> None:
        """Called in the context that is about to serve stdio."""

    def http_app(self, allow_unauthenticated: bool) -> Starlette:
        """The target's own app, for its authentication, middleware and routes. Its `/mcp` endpoint is replaced."""
        if self.has_own_app() and not allow_unauthenticated:
            raise HostError(
                "The target builds an HTTP app of its own, whose middleware and authentication cannot be kept. "
                "Mount Host(server).asgi() behind that authentication, in place of that app; "
                "or, if it has none, pass --allow-unauthenticated."
            )
        return Starlette()
