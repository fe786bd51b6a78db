"""Starting a backend and its extensions, and stopping them in reverse."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import anyio
from mcp.server import MethodBinding

from mcp_ext_core import sdk
from mcp_ext_core.backends.additions import Additions
from mcp_ext_core.backends.base import Backend
from mcp_ext_core.dispatch.loading import failure
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.dispatch.roster import Roster
from mcp_ext_core.dispatch.server import HostedServer
from mcp_ext_core.errors import HostError, describe
from mcp_ext_core.lifespans import Held
from mcp_ext_core.log import logger
from mcp_ext_core.registry.hooks import Hooks
from mcp_ext_core.settings import Limits

_CLOSE_GRACE = 2.0


@asynccontextmanager
async def started(
    backend: Backend, roster: Roster, methods: Sequence[MethodBinding], hooks: Hooks, limits: Limits
) -> AsyncIterator[HostedServer]:
    """`methods` are those that were added by hand, with no extension."""
    # The target comes first: its lifespan may add the tools, methods and capabilities that we check against.
    async with backend.lifespan() as target_state, AsyncExitStack() as stack:
        server = HostedServer(backend)
        await _leave_out_clashes(backend, roster, methods)
        states = await _start_extensions(stack, backend, roster, limits, server.mark_crashed)
        for entry in roster.absent:
            if all(parts.entry.id != entry.id for parts in roster.active) and hooks.has_plugin(entry.id):
                hooks.unregister(name=entry.id)
        hooks.hook.mcp_ext_started(entries=roster.entries)
        additions = Additions(backend.server, backend.ask, roster.active)
        lifespan_context, target_states = sdk.split_state(target_state)
        state = sdk.combine_state(lifespan_context, [*target_states, *states])
        server.compile(roster.active, methods, additions, stack.enter_context(backend.adding(additions)), state)
        yield server


async def _leave_out_clashes(backend: Backend, roster: Roster, by_hand: Sequence[MethodBinding]) -> None:
    for binding in by_hand:
        if backend.has_handler(binding.method):
            raise HostError(f"The target already has the method {binding.method}. Give add_method another name.")
    taken = {f"the method {binding.method}" for binding in by_hand}
    if any(parts.tools or parts.resources for parts in roster.active):
        taken |= await backend.claims()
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
