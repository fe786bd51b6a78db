"""What a running host offers to its extensions."""

import asyncio
import difflib
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from mcp import MCPError
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp_types import CLIENT_CAPABILITIES_META_KEY, METHOD_NOT_FOUND, PROTOCOL_VERSION_META_KEY
from mcp_types.version import LATEST_MODERN_VERSION

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.alone import answer_alone
from mcp_ext_core.dispatch.exchange import HOST_CALL, Exchange, SendNotification, SendRequest
from mcp_ext_core.dispatch.paging import pages
from mcp_ext_core.dispatch.patience import Patience, at_least, current_patience
from mcp_ext_core.errors import HostError
from mcp_ext_core.log import logger
from mcp_ext_core.registry.hooks import Hooks

if TYPE_CHECKING:
    from datetime import timedelta

    from mcp_ext_core.backends.targets import Target
    from mcp_ext_core.dispatch.routed import RoutedBackend
    from mcp_ext_core.dispatch.server import HostedServer
    from mcp_ext_core.dispatch.startup import Run

_LISTING_SECONDS = 30
"""Requests may wait for a check of the tools, so a backend that hangs must not hold them without end."""


class HostServices:
    """An extension's `self.host`. All but `hook` need a host that is starting or running."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._current: Run | None = None

    @property
    def hook(self) -> Any:
        """Calls pluggy hooks by name, such as those that this extension offers to others."""
        return self._hooks.hook

    @property
    def target_id(self) -> str:
        """The same for each start of one target: its resolved path, its URL, or its command and working directory.

        It may hold secrets, so hash it before it goes into a name or a log.
        """
        return self._run.backend.identity

    @property
    def drain(self) -> "timedelta":
        """How long an extension's lifespan may take to finish its work on the way out."""
        return self._run.limits.drain

    def has_method(self, name: str) -> bool:
        """Whether an extension answers `name`, and not a backend."""
        return self._run.server.has_own(name)

    async def open_backend(self, target: "Target") -> "RoutedBackend":
        """Start another target, for an interceptor of the `"route"` stage. Call it in the lifespan.

        A relative path starts from the config file's folder. The host stops it after the extensions.
        """
        return await self._run.open_backend(target)

    async def check_tools(self, option: str, names: Collection[str]) -> bool:
        """Raise `HostError` if `option` names a tool that no backend has. Return False if that cannot be told.

        Where only a request can tell, as for an upstream, call it again once the host serves. It then asks each
        backend, past the interceptors, which may hide some tools, and logs a warning if one does not answer.
        """
        run = self._run
        if (known := await run.known_tools() if names else set()) is None:
            if not run.serving.is_set():
                return False
            try:
                async with asyncio.timeout(_LISTING_SECONDS):
                    known = {name for it in (run.target_alone, *run.server.routed) for name in await _listed_by(it)}
            except (MCPError, TimeoutError) as error:  # A variant that is down must not take the others with it.
                cause = str(error) or f"no answer in {_LISTING_SECONDS} seconds"
                logger.warning("The names in %s are not checked, since a server's list failed: %s", option, cause)
                return False
        if complaints := [_not_listed(option, name, known) for name in sorted(set(names) - known)]:
            fix = "If it appears later, or only to some callers, set check_tools = false"
            raise HostError(" ".join([*complaints, fix]))
        return True

    async def task_support(self) -> dict[str, str]:
        """The target's tools that their author marked as tasks, each as `"optional"` or `"required"`."""
        return await self._run.backend.task_support()

    def hold_questions(self, seconds: float) -> Patience:
        """Keep questions answerable for `seconds`, for an extension that holds their `requestState` itself.

        It covers the requests of the current `contextvars` context, also one that is under way.
        """
        server = self._run.server
        for hosted in (server, *server.routed):
            sdk.stretch_request_state(hosted.backend.server, at_least)
        current_patience.set(patience := Patience(seconds))
        return patience

    async def wait_until_serving(self) -> None:
        """Return once every extension has started. For background tasks: in the lifespan itself it would hang."""
        await self._run.serving.wait()

    async def call(
        self, method: str, params: Mapping[str, Any], notify: SendNotification, ask: SendRequest | None = None
    ) -> dict[str, Any]:
        """Run a 2026-07-28 request that no client is waiting for, through all but the `"front"` interceptors.

        `params` describe their client in `_meta`. The request sees the caller's context variables, credentials
        among them. Every failure is raised as `MCPError`. `notify` and `ask` are as for `redirect`.
        """
        await self.wait_until_serving()
        return await _call(self._run.server.behind_the_front, method, params, notify, ask)

    @property
    def _run(self) -> "Run":
        if self._current is None:
            raise HostError("The host is not running. Use self.host in the lifespan, a method or an interceptor.")
        return self._current


async def _call(
    server: "HostedServer", method: str, params: Mapping[str, Any], notify: SendNotification, ask: SendRequest | None
) -> dict[str, Any]:
    exchange = Exchange(HOST_CALL, notify, progress_token_from_params(params), ask=ask)
    return await answer_alone(server, server.state, exchange, method, params)


async def _listed_by(server: "HostedServer") -> set[str]:
    meta = {"_meta": {PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION, CLIENT_CAPABILITIES_META_KEY: {}}}
    listing = pages(lambda cursor: _call(server, "tools/list", meta | cursor, _ignore, None))
    try:
        return {tool["name"] async for page in listing for tool in page["tools"]}
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return set()


def _not_listed(option: str, name: str, known: Collection[str]) -> str:
    guess = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, known, n=1))
    return f"`{option}` names the tool {name!r}, which the server does not list.{guess}"


async def _ignore(method: str, params: object) -> None:
    pass


def serve_from(services: HostServices, run: "Run | None") -> None:
    services._current = run
