"""Interceptors, sorted by method once, so that a method pays only for its own."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from mcp.server import HandlerResult

from mcp_ext_core import sdk
from mcp_ext_core.extension.context import CallNext, Context
from mcp_ext_core.extension.decorators import EVERY_METHOD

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

    def __getitem__(self, method: str) -> Sequence[Interceptor]:
        return self._by_method.get(method, self._for_others)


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
