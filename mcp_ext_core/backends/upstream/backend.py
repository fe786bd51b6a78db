"""The backend of a command or URL."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from mcp import MCPError, Method
from mcp.server import HandlerResult, Server
from mcp.server.lowlevel.server import HandlerEntry
from mcp_types import METHOD_NOT_FOUND, JSONRPCRequest, NotificationParams
from mcp_types.methods import MONOLITH_NOTIFICATIONS, MONOLITH_REQUESTS

from mcp_ext_core.backends.additions import Additions, nothing
from mcp_ext_core.backends.base import Backend
from mcp_ext_core.backends.upstream.callers import Profile
from mcp_ext_core.backends.upstream.catalog import list_tools
from mcp_ext_core.backends.upstream.command import find_program
from mcp_ext_core.backends.upstream.environment import environment_of
from mcp_ext_core.backends.upstream.launcher import Launcher
from mcp_ext_core.backends.upstream.new_upstream import server_info
from mcp_ext_core.backends.upstream.old_upstream import without_tasks
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.backends.upstream.pool import Pool
from mcp_ext_core.backends.upstream.relay import Relay
from mcp_ext_core.dispatch.results import fit_to_era
from mcp_ext_core.errors import HostError
from mcp_ext_core.extension.context import Context
from mcp_ext_core.log import logger
from mcp_ext_core.settings import Limits

_RETRY_INTERVAL = 30.0


class _StandIn(Server[Any]):
    """What the SDK's HTTP code asks of a server before the request reaches us."""

    info: dict[str, Any]

    @property
    def server_info_stamp(self) -> dict[str, Any]:
        return dict(self.info)

    def get_method(self, name: str) -> Method[Any, Any] | None:
        if name in MONOLITH_REQUESTS or name in MONOLITH_NOTIFICATIONS:
            return None
        return Method(name, NotificationParams, name_param="taskId" if name.startswith("tasks/") else None)

    def get_notification_handler(self, method: str) -> HandlerEntry[Any] | None:
        return HandlerEntry(NotificationParams, nothing) if self.get_method(method) else None


class UpstreamBackend(Backend):
    relays = True

    def __init__(self, upstream: Upstream, withheld: Collection[str], limits: Limits, *, may_be_down: bool) -> None:
        """`withheld` are the environment variables that the config file reads."""
        self._stand_in = _StandIn("upstream", get_tool_input_schema=self._input_schema)
        super().__init__(self._stand_in)
        self.identity = upstream.url or repr((upstream.command, str((upstream.cwd or Path()).resolve())))
        self._stand_in.info = {"name": "upstream", "version": ""}
        self._may_be_down = may_be_down
        self._upstream = upstream
        self._withheld = withheld
        self._limits = limits
        self._first_client: Profile | None = None
        self._capabilities: dict[str, Any] = {}
        self._added: Mapping[str, HandlerEntry[Any]] = {}

    def check(self) -> None:
        if self._upstream.command:
            find_program(self._upstream, environment_of(self._upstream, self._withheld))

    async def expect_one_client(self, first_request: Callable[[], Awaitable[JSONRPCRequest | None]]) -> None:
        """Greet the upstream as this client, or it would have to be started a second time."""
        request = await first_request()
        self._first_client = (request and Profile.declared_in(request.method, request.params)) or Profile()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[Any]:
        launcher = Launcher(self._upstream, self._withheld, self._limits)
        launcher.is_behind_stdio = self._first_client is not None
        self._pool = pool = Pool(launcher)
        self._relay = Relay(self.server, pool, self._limits.requests_in_flight)
        try:
            await (self._meet_when_up() if self._may_be_down else self._meet())
            pool.spawn(pool.end_idle_links())
            yield {}
        finally:
            self._relay.rounds.close()
            await pool.close()

    async def _meet(self) -> None:
        """Learn what the upstream advertises."""
        pool = self._pool
        group = pool.group_for(self._first_client or Profile())
        link = group.links[0] if group.links else await pool.start(group)
        self._capabilities, self._stand_in.info = link.capabilities, server_info(link)
        if self._first_client is None and "tools" in link.capabilities:
            with suppress(TimeoutError):  # HTTP checks a call's headers against its tool.
                await asyncio.wait_for(list_tools(link), self._limits.start.total_seconds())
            pool.known_tools.update(link.tools)

    async def _meet_when_up(self) -> None:
        """Wait for the first attempt, for a while. Further ones go on in the background."""
        attempted = asyncio.Event()

        async def keep_trying() -> None:
            while True:
                try:
                    return await self._meet()
                except HostError as error:
                    if not attempted.is_set():
                        logger.warning("%s", error)
                finally:
                    attempted.set()
                await asyncio.sleep(_RETRY_INTERVAL)

        self._pool.spawn(keep_trying())
        with suppress(TimeoutError):
            await asyncio.wait_for(attempted.wait(), self._limits.start.total_seconds() / 2)

    def capabilities(self) -> dict[str, Any]:
        return self._capabilities

    def capabilities_for(self, protocol_version: str) -> dict[str, Any]:
        """Less the older form of tasks, which only some of an upstream's sessions can have."""
        return without_tasks(self._capabilities)

    def has_handler(self, method: str) -> bool:
        return False  # An upstream does not say which methods it has.

    def answers(self, method: str) -> bool:
        return True

    @contextmanager
    def adding(self, additions: Additions) -> Iterator[dict[str, HandlerEntry[Any]]]:
        self._added = additions.tool_handlers() | additions.resource_handlers()
        yield {}  # As handlers of the runner, they would have the upstream's unknown fields sieved out.

    async def relay(self, ctx: Context) -> HandlerResult:
        if ctx.request_id is None:
            await self._relay.notification(ctx)
            return None
        if entry := self._added.get(ctx.method):
            params = entry.params_type.model_validate(ctx.params or {}, by_name=False)
            return fit_to_era(self.server, ctx, await entry.handler(ctx, params))
        return await self._relay.request(ctx)

    async def ask(self, ctx: Context, params: Any) -> HandlerResult:
        try:
            return await self._relay.request(ctx)
        except MCPError as error:
            if error.code != METHOD_NOT_FOUND or ctx.method.partition("/")[0] in self._capabilities:
                raise
        return await nothing(ctx, params)

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        return self._pool.known_tools.get(name, {}).get("inputSchema")
