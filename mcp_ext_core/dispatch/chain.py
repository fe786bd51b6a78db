"""Interceptors, sorted by method once, so that a method pays only for its own."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from mcp.server import HandlerResult

from mcp_ext_core import sdk
from mcp_ext_core.extension.context import CallNext, Context
from mcp_ext_core.extension.decorators import EVERY_METHOD, OnTools

Interceptor = Callable[[Context, CallNext], Awaitable[HandlerResult]]


class Link(NamedTuple):
    method: str
    interceptor: Interceptor


class Chain:
    def __init__(self, links: Sequence[Link] = ()) -> None:
        """`links` are outermost first."""
        self._by_method = {
            method: tuple(link.interceptor for link in links if link.method in (method, EVERY_METHOD))
            for method in {EVERY_METHOD, *(link.method for link in links)}
        }
        self._for_others = self._by_method[EVERY_METHOD]
        on_calls = self._by_method.get("tools/call", ())
        narrow = [interceptor.names for interceptor in on_calls if isinstance(interceptor, OnTools)]
        self._only_tools = frozenset[str]().union(*narrow) if narrow and len(narrow) == len(on_calls) else None

    def __getitem__(self, ctx: Context) -> Sequence[Interceptor]:
        if self._only_tools is not None and ctx.method == "tools/call":
            name = (ctx.params or {}).get("name")
            if isinstance(name, str) and name not in self._only_tools:
                return ()
        return self._by_method.get(ctx.method, self._for_others)


def nest(interceptors: Sequence[Interceptor], end: CallNext) -> CallNext:
    """Wrap `end` in `interceptors`. Each gets a wire dictionary from the next, whatever that one returned."""
    for interceptor in reversed(interceptors):
        end = _step(interceptor, end)
    return end


def _step(interceptor: Interceptor, call_next: CallNext) -> CallNext:
    async def step(ctx: Context) -> dict[str, Any]:
        result = await interceptor(ctx, call_next)
        if isinstance(result, dict):
            return result
        if result is None and ctx.request_id is not None:
            raise TypeError(f"An interceptor of {ctx.method} returned nothing. Write: return await call_next(ctx)")
        return sdk.dump_result(result)

    return step
