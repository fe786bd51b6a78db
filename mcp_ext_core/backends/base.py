"""The backend of a low-level `Server`. The others differ from it in a few places each."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any

from mcp.server import Server
from mcp.server.lowlevel.server import HandlerEntry
from mcp_types.methods import SPEC_CLIENT_NOTIFICATION_METHODS
from starlette.applications import Starlette

from mcp_ext_core.backends.additions import Additions
from mcp_ext_core.errors import HostError


class Backend:
    def __init__(self, server: Server[Any]) -> None:
        self.server = server

    def lifespan(self) -> AbstractAsyncContextManager[Any]:
        return self.server.lifespan(self.server)

    def capabilities(self) -> dict[str, Any]:
        """What the target advertises on its own."""
        return self.server.get_capabilities().model_dump(by_alias=True, mode="json", exclude_none=True)

    def has_handler(self, method: str) -> bool:
        return bool(self.server.get_request_handler(method) or self.server.get_notification_handler(method))

    def answers(self, method: str) -> bool:
        return self.has_handler(method) or method in SPEC_CLIENT_NOTIFICATION_METHODS

    async def claims(self) -> set[str]:
        """The target's tools and resources, worded as `Parts.claims`, where they are known without a request."""
        return set()

    @contextmanager
    def adding(self, additions: Additions) -> Iterator[dict[str, HandlerEntry[Any]]]:
        """Serve the extensions' tools and resources inside the target's guards. Yields the handlers to replace."""
        yield additions.tool_handlers() | additions.resource_handlers()

    def enter_stdio(self) -> None:
        """Called in the context that is about to serve stdio."""

    def http_app(self, allow_unauthenticated: bool) -> Starlette:
        """The target's own app, for its authentication, middleware and routes. Its `/mcp` endpoint is replaced."""
        try:
            _ = self.server.session_manager
        except RuntimeError:
            return Starlette()
        if not allow_unauthenticated:
            raise HostError(
                "The target is a low-level Server with an HTTP app of its own, whose authentication cannot be kept. "
                "Mount Host(server).asgi() behind that authentication, in place of streamable_http_app(); "
                "or, if it has none, pass --allow-unauthenticated."
            )
        return Starlette()
