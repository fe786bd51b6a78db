"""The server that the SDK's runner sees: the target, with the extensions around it.

front interceptors -> watchers -> the target's middleware -> gate -> guards -> routers -> backend
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property, partial
from typing import Any, Self, get_args

from mcp import MCPError, Method
from mcp.server import HandlerResult, InitializationOptions, MethodBinding, Server
from mcp.server.lowlevel.server import HandlerEntry
from mcp_types import INVALID_PARAMS, NotificationParams
from mcp_types.methods import MONOLITH_REQUESTS
from pydantic import ValidationError

from mcp_ext_core import sdk
from mcp_ext_core.backends.additions import Additions
from mcp_ext_core.backends.base import Backend
from mcp_ext_core.dispatch.capabilities import advertising
from mcp_ext_core.dispatch.chain import Chain, Interceptor, Link, nest
from mcp_ext_core.dispatch.faults import internal_error
from mcp_ext_core.dispatch.gate import passes_gate
from mcp_ext_core.dispatch.handlers import Handlers
from mcp_ext_core.dispatch.hashed_names import by_listed_name, hash_in, may_go_by_name
from mcp_ext_core.dispatch.links import crashed_links_of, links_of
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.dispatch.results import Finished, check_result, fit_to_era
from mcp_ext_core.dispatch.tracing import handler_links_of, is_traced, traced_links_of
from mcp_ext_core.extension.context import Context
from mcp_ext_core.extension.decorators import Stage
from mcp_ext_core.extension.options import explain

Next = Callable[[Context], Awaitable[HandlerResult]]


async def _ignore(ctx: Context, params: Any) -> None:
    pass


_UNHANDLED: HandlerEntry[Any] = HandlerEntry(NotificationParams, _ignore)
"""Makes the SDK dispatch a notification that only a routed backend handles."""


class HostedServer(Server[Any]):
    """A live view of the target's low-level server, which itself stays as it was.

    Middleware that the target gains later therefore still runs outside our chain.
    """

    def __init__(self, backend: Backend, state_keys: Sequence[str] = ()) -> None:
        # Server.__init__ would hide the target's attributes.
        self.backend = backend
        self._state_keys = state_keys
        self.middleware = [self.dispatch]
        self.lifespan = lambda _: nullcontext(self.state)  # The host has started us.
        self.cache_hints = backend.server.cache_hints
        self.active: Sequence[Parts] = ()
        self.crashed: set[Parts] = set()
        self.notifications_running = 0
        self.routed: list[HostedServer] = []
        """The backends that extensions have opened."""
        self._own = Handlers()
        self._handle = sdk.handling(self, backend.server)
        """Takes the runner's place for a tool call that has passed the gate. It checks the handler's params too."""
        self._stamp: dict[str, Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend.server, name)

    def compile(self, until_stopped: ExitStack, active: Sequence[Parts], state: Any) -> None:
        """Serve the backend, with the tools and resources of `active`. `state` is the runner's lifespan state."""
        backend = self.backend
        if self._state_keys:
            sdk.rekey_request_state(backend.server, self._state_keys)
        additions = Additions(backend.server, backend.ask, active, self._state_keys)
        self.state = state
        self.get_tool_input_schema = additions.schema_lookup(backend.server.get_tool_input_schema)
        self._requests = dict(until_stopped.enter_context(backend.adding(additions)))
        self._link()

    def add_extensions(self, active: Sequence[Parts], methods: Sequence[MethodBinding]) -> None:
        """Serve their methods, interceptors and descriptors too, which a routed backend leaves to the target's."""
        self.active = active
        self._own = Handlers([*methods, *(binding for parts in active for binding in parts.methods)])
        self._requests |= self._own.requests
        self._link()

    def mark_crashed(self, parts: Parts) -> None:
        self.crashed.add(parts)
        self._link()

    def _link(self) -> None:
        links: list[tuple[Stage, Link]] = []
        traced: list[tuple[Stage, Link]] = []
        for parts in self.active:
            own = list(links_of(parts, self, self._answers))
            own = list(crashed_links_of(parts, own)) if parts in self.crashed else own
            links += own
            traced += traced_links_of(parts, own)
        traced += (("route", link) for parts in self.active for link in handler_links_of(parts))
        self._chains, self._traced_chains = self._compile(links), self._compile(traced)
        self._guards_calls = any(may_go_by_name(link) for at, link in links if at != "front")

    def _compile(self, links: Sequence[tuple[Stage, Link]]) -> tuple[Chain, Chain, Chain]:
        """The chain in front of the target's middleware, its part for a split-off call, and the chain behind it."""
        front, watchers, guards, routers = ([link for at, link in links if at == stage] for stage in get_args(Stage))
        advertisers = advertising(self.active, Additions.capabilities_of(self.active))
        return Chain([*front, *watchers]), Chain(watchers), Chain([*guards, *advertisers, *routers])

    def get_request_handler(self, method: str) -> HandlerEntry[Any] | None:
        return self._requests.get(method) or self.backend.server.get_request_handler(method)

    def get_notification_handler(self, method: str) -> HandlerEntry[Any] | None:
        entry = self._own.notifications.get(method) or self.backend.server.get_notification_handler(method)
        return entry or (_UNHANDLED if any(other.get_notification_handler(method) for other in self.routed) else None)

    def get_method(self, name: str) -> Method[Any, Any] | None:
        if name in MONOLITH_REQUESTS or name in self._own:
            return self._own.declared.get(name)
        servers = (self.backend.server, *self.routed)
        return next(filter(None, (server.get_method(name) for server in servers)), None)

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        return self.backend.server.create_initialization_options(*args, **kwargs)

    @property
    def server_info_stamp(self) -> dict[str, Any]:
        if self._stamp is None or "icons" in self._stamp:  # Only icons need the SDK's deep copy, which is slow.
            self._stamp = self.backend.server.server_info_stamp
        return dict(self._stamp)

    def _answers(self, method: str) -> bool:
        if method in self._requests or method in self._own or self.backend.answers(method):
            return True
        return any(other._answers(method) for other in self.routed)

    def has_own(self, method: str) -> bool:
        return method in self._own

    @cached_property
    def behind_the_front(self) -> Self:
        """This server without its front interceptors, for the calls that they split off."""
        return _BehindTheFront(self)  # type: ignore[return-value]

    async def dispatch(self, ctx: Context, call_next: Next, *, from_the_front: bool = True) -> HandlerResult:
        """Our one entry in `Server.middleware`. `call_next` is the runner's: validate, look up, handle."""
        if self._guards_calls and ctx.method == "tools/call" and hash_in(ctx) and passes_gate(self, self._answers, ctx):
            ctx = await by_listed_name(ctx, partial(self.dispatch, call_next=self._handle, from_the_front=False))
        fronts, watchers, chain = self._traced_chains if (traced := is_traced(ctx)) else self._chains
        outer = (fronts if from_the_front else watchers)[ctx]
        call: Next = partial(self._answer, chain, call_next, ctx.method if outer else None)
        for middleware in reversed(self.backend.server.middleware):
            if traced or type(middleware) is not sdk.OpenTelemetryMiddleware:
                call = partial(call_middleware, middleware, call)
        if outer:
            call = partial(self._intercept, outer, call)
        is_notification = ctx.request_id is None
        self.notifications_running += is_notification
        try:
            return await self._contain(call, ctx)
        finally:
            self.notifications_running -= is_notification

    def _answer(self, chain: Chain, handle: Next, gated: str | None, ctx: Context) -> Awaitable[HandlerResult]:
        """`gated` is the method that has already passed the gate. The target's middleware may have changed it since."""
        interceptors = chain[ctx]
        if self.backend.relays and not self._own.serves(ctx):
            return self._intercept(interceptors, self.backend.relay, ctx)
        if ctx.method == "tools/call" and (interceptors or gated == ctx.method):
            handle = self._handle
        return self._intercept(interceptors, handle, ctx) if interceptors else handle(ctx)

    async def _intercept(self, interceptors: Sequence[Interceptor], end: Next, ctx: Context) -> HandlerResult:
        """Interceptors may answer without the runner, so its checks before and after are ours to do."""
        if not passes_gate(self, self._answers, ctx):
            return None
        method, answered = ctx.method, None

        async def call_end(ctx: Context) -> dict[str, Any]:
            nonlocal answered
            if ctx.method != method:  # The guards of the other method would be skipped.
                raise RuntimeError(f"An interceptor cannot change the method from {method} to {ctx.method}")
            try:
                result = await self._contain(end, ctx)
            except ValidationError:
                raise MCPError(INVALID_PARAMS, "Invalid request parameters", "") from None
            answered = result if isinstance(result, dict) else sdk.dump_result(result)
            return answered

        try:
            result = await nest(interceptors, call_end)(ctx)
        except ValidationError as error:  # The runner would blame the client's params.
            raise internal_error(f"An interceptor of {method}", error) from None
        if result is not answered and type(result) is not Finished and ctx.request_id is not None:
            check_result(ctx, result := fit_to_era(self, ctx, result))
        return result

    async def _contain(self, call: Next, ctx: Context) -> HandlerResult:
        """Fail the request for what would end the process. Other exceptions are for guards and the SDK to see."""
        try:
            return await call(ctx)
        except ValidationError as error:
            if ctx.method not in self._own:
                raise
            raise MCPError(INVALID_PARAMS, f"Invalid params: {explain(error)}") from None
        except Exception:
            raise
        except BaseException as error:
            raise internal_error(f"A request for {ctx.method}", error) from None


class _BehindTheFront:
    def __init__(self, server: HostedServer) -> None:
        self._server = server
        self.middleware = [partial(server.dispatch, from_the_front=False)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)


def call_middleware(middleware: Callable[[Context, Next], Awaitable[HandlerResult]], call: Next, ctx: Context) -> Any:
    return middleware(ctx, call)
