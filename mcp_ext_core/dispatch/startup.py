"""Starting a backend and its extensions, and stopping them in reverse."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio
from mcp.server import MethodBinding
from mcp_types import JSONRPCRequest

from mcp_ext_core import sdk
from mcp_ext_core.backends.additions import Additions
from mcp_ext_core.backends.base import Backend
from mcp_ext_core.backends.targets import Target
from mcp_ext_core.dispatch.loading import failure
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.dispatch.roster import Roster
from mcp_ext_core.dispatch.routed import RoutedBackend, TargetAlone
from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.dispatch.services import HostServices, serve_from
from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.lifespans import Held
from mcp_ext_core.log import logger
from mcp_ext_core.registry.hooks import Hooks
from mcp_ext_core.settings import Limits, Settings

_CLOSE_GRACE = 2.0

FirstRequest = Callable[[], Awaitable[JSONRPCRequest | None]]


class Run:
    """One start of a host, until its stop."""

    def __init__(
        self,
        backend: Backend,
        routed_backend_for: Callable[[Target], Backend],
        settings: Settings,
        first_request: FirstRequest | None,
    ) -> None:
        """Only stdio, which has one client, has a `first_request`."""
        self.backend = backend
        self.limits = settings.limits
        self._state_keys = dict.fromkeys(key.get_secret_value() for key in settings.http.state_keys)
        self.server = self._hosted(backend, 0)
        self.serving = asyncio.Event()
        self._routed_backend_for = routed_backend_for
        self._first_request = first_request
        self.target_alone = TargetAlone(backend)
        self._routed: list[tuple[HostedServer, Held[Any]]] = []

    @asynccontextmanager
    async def started(
        self, roster: Roster, methods: Sequence[MethodBinding], hooks: Hooks, services: HostServices
    ) -> AsyncIterator[HostedServer]:
        """`methods` are those that were added by hand, with no extension."""
        backend, server, self._roster = self.backend, self.server, roster
        # The target comes first: its lifespan may add the tools, methods and capabilities that we check against.
        async with self._lifespan_of(backend) as target_state, AsyncExitStack() as stack:
            serve_from(services, self)
            stack.callback(serve_from, services, None)
            stack.push_async_callback(self._close_routed)
            # Additions go last of all: an extension may still be finishing calls while it stops.
            additions = stack.enter_context(ExitStack())
            await _leave_out_clashes(backend, roster, methods)
            states = await _start_extensions(stack, backend, roster, self.limits, server.mark_crashed)
            for entry in roster.absent:
                if all(parts.entry.id != entry.id for parts in roster.active) and hooks.has_plugin(entry.id):
                    stack.callback(hooks.register, hooks.unregister(name=entry.id), entry.id)  # It may start next time.
            hooks.hook.mcp_ext_started(entries=roster.entries)
            for routed, held in self._routed:
                routed.compile(additions, roster.active, _with_states(await held.value(), states))
                server.routed.append(routed)
                if self._first_request:  # Requests inherit this task's context, not that of the backend's lifespan.
                    routed.backend.enter_stdio()
            server.compile(additions, roster.active, _with_states(target_state, states))
            server.add_extensions(roster.active, methods)
            self.target_alone.follow(server)
            if server.routed and not (server.get_tool_input_schema or backend.has_handler("tools/list")):
                server.get_tool_input_schema = lambda name: None  # Or HTTP would list another backend's tools.
            self.serving.set()
            yield server

    async def open_backend(self, target: Target) -> RoutedBackend:
        if self.serving.is_set():
            raise HostError("A backend can be opened only while the host starts. Open it in the lifespan.")
        if target is None:
            return RoutedBackend(self.target_alone)
        if guards := self.backend.inner_guards():
            raise HostError(
                f"the target has {guards}, which would not see the calls that another backend answers. "
                "Install them as extensions of the host instead"
            )
        backend = self._routed_backend_for(target)
        if backend.has_authentication():
            raise HostError(
                f"the server {backend.server.name!r} has its own authentication or HTTP app, which would be bypassed. "
                "Move it to the main target, or run that server apart and name its URL"
            )
        held = Held(partial(self._lifespan_of, backend), partial(_backend_crashed, backend))
        self._routed.append((server := self._hosted(backend, len(self._routed) + 1), held))
        if not backend.relays:  # Upstreams start side by side, and behind stdio they wait for the client.
            await held.value()
        return RoutedBackend(server)

    def _hosted(self, backend: Backend, number: int) -> HostedServer:
        """Each backend gets keys of its own, so that it is never handed a `requestState` that another wrote."""
        return HostedServer(backend, [f"{number}:{key}" for key in self._state_keys])

    async def known_tools(self) -> set[str] | None:
        """The target's and the extensions'. None where only a request can tell, as when an extension routes."""
        active = self._roster.active
        is_routed = any(mark.stage == "route" for parts in active for mark, _ in parts.interceptors)
        if is_routed or not (inventory := await self.backend.inventory()).has_all_tools:
            return None
        return {*inventory.tools, *(tool.name for parts in active for tool in parts.tools)}

    @asynccontextmanager
    async def _lifespan_of(self, backend: Backend) -> AsyncIterator[Any]:
        backend.expect_extensions([parts.entry.id for parts in self._roster.active])
        if self._first_request:
            await backend.expect_one_client(self._first_request)
            backend.enter_stdio()
        async with backend.lifespan() as state:
            yield state

    async def _close_routed(self) -> None:
        await asyncio.gather(*(held.close(self.limits.drain.total_seconds()) for _, held in self._routed))


def _with_states(backend_state: Any, of_extensions: list[tuple[object, Any]]) -> Any:
    lifespan_context, its_own = sdk.split_state(backend_state)
    return sdk.combine_state(lifespan_context, [*its_own, *of_extensions])


def _backend_crashed(backend: Backend, error: BaseException) -> None:
    logger.error("The lifespan of the server %r has failed", backend.server.name, exc_info=error)


async def _leave_out_clashes(backend: Backend, roster: Roster, by_hand: Sequence[MethodBinding]) -> None:
    for binding in by_hand:
        if backend.has_handler(binding.method):
            raise HostError(f"The target already has the method {binding.method}. Give add_method another name.")
    taken = {f"the method {binding.method}" for binding in by_hand}
    if any(parts.tools or parts.resources for parts in roster.active):
        tools, resources, _ = await backend.inventory()
        taken |= {f"the tool {name}" for name in tools} | {f"the resource {uri}" for uri in resources}
    advertised = backend.capabilities().get("extensions", {})
    for parts in list(roster.active):
        fix = f"Run: {parts.entry.disable_command}"
        methods = {f"the method {binding.method}" for binding in parts.methods if backend.has_handler(binding.method)}
        if parts.entry.id in advertised and not parts.adds_to_target:
            roster.leave_out(parts, "conflict", f"is implemented by the target itself, whose version stays. {fix}")
        elif clashes := methods or taken.intersection(parts.claims()):
            roster.leave_out(parts, "conflict", f"defines {min(clashes)}, which the target already has. {fix}")


async def _start_extensions(
    stack: AsyncExitStack, backend: Backend, roster: Roster, limits: Limits, on_crash: Callable[[Parts], None]
) -> list[tuple[object, Any]]:
    """Start what can be started, and return each lifespan's value."""
    capabilities = backend.capabilities()
    on_target = capabilities.get("extensions", {})
    descriptors = {}
    for parts in list(roster.active):
        try:
            descriptors[parts] = parts.descriptor()
        except (Exception, SystemExit) as error:
            roster.leave_out(parts, "failed", failure("has no valid descriptor", error, parts.entry))
    roster.leave_out_dependents(on_target)
    roster.report()
    offered = {*capabilities, *Additions.capabilities_of(roster.active)}
    running: dict[Parts, Held[Any]] = {}
    for parts in list(roster.active):
        if parts not in roster.active:
            continue
        try:
            if missing := set(parts.extension.requires_capabilities) - offered:
                raise HostError(f"it requires the {min(missing)!r} capability, which the target lacks")
            registered = {other.entry.id: descriptors[other] for other in roster.active} | on_target
            parts.extension.on_extensions_registered(registered)
            if parts.overrides("extension_lifespan"):
                running[parts] = held = Held(parts.extension.extension_lifespan, partial(_crashed, parts, on_crash))
                stack.push_async_callback(held.close, limits.drain.total_seconds() + _CLOSE_GRACE)
                await _wait_until_open(held, limits)
        except (Exception, SystemExit) as error:
            logger.debug("%s failed to start", parts.entry, exc_info=True)
            roster.leave_out(parts, "failed", failure("cannot be started", error, parts.entry))
            roster.leave_out_dependents(on_target)
            for stopped in running.keys() - roster.active:
                await running.pop(stopped).close(_CLOSE_GRACE)
            roster.report()
    return [(parts.extension, await held.value()) for parts, held in running.items()]


async def _wait_until_open(held: Held[Any], limits: Limits) -> None:
    with anyio.move_on_after(seconds := limits.start.total_seconds()) as waiting:
        await held.value()
    if waiting.cancelled_caught:
        raise HostError(f"it was still starting after {seconds:g} s (limits.start)")


def _crashed(parts: Parts, on_crash: Callable[[Parts], None], error: BaseException) -> None:
    logger.error("%s has stopped, and what needs it will fail: %s", parts.entry, describe(error), exc_info=error)
    on_crash(parts)
