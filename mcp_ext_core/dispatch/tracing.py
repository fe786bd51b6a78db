"""OpenTelemetry spans that name the extension at work. With no tracer set up, none of this is on a request's path."""

from collections.abc import Iterator
from functools import partial

from mcp.server import HandlerResult
from opentelemetry.trace import ProxyTracerProvider, StatusCode, get_current_span, get_tracer, get_tracer_provider

from mcp_ext_core import sdk
from mcp_ext_core.dispatch.chain import Interceptor, Link
from mcp_ext_core.dispatch.parts import Parts
from mcp_ext_core.extension.context import CallNext, Context
from mcp_ext_core.extension.decorators import OnTools, Stage

_tracer = get_tracer("mcp-ext")


def is_traced(ctx: Context) -> bool:
    """With no tracer and no trace to pass on, the SDK's span costs a tenth of a call and records nothing."""
    return not isinstance(get_tracer_provider(), ProxyTracerProvider) or "traceparent" in (ctx.meta or ())


def traced_links_of(parts: Parts, links: list[tuple[Stage, Link]]) -> Iterator[tuple[Stage, Link]]:
    for stage, link in links:
        yield stage, Link(link.method, partial(_in_span, parts.entry.id, stage, link.interceptor))


def handler_links_of(parts: Parts) -> Iterator[Link]:
    """Innermost in the chain, so that their spans cover the extension's own methods and tools alone."""
    around_handler = partial(_in_span, parts.entry.id, "handler", _pass_on)
    yield from (Link(binding.method, around_handler) for binding in parts.methods)
    if tools := frozenset(tool.name for tool in parts.tools):
        yield Link("tools/call", OnTools(tools, around_handler))


async def _pass_on(ctx: Context, call_next: CallNext) -> HandlerResult:
    return await call_next(ctx)


async def _in_span(identifier: str, role: str, work: Interceptor, ctx: Context, call_next: CallNext) -> HandlerResult:
    # The front runs outside the SDK's span, and so has to join the client's trace by itself.
    parent = None if get_current_span().is_recording() else sdk.extract_trace_context(ctx.meta)
    attributes = {"mcp.extension.id": identifier, "mcp.extension.role": role, "mcp.method.name": ctx.method}
    with _tracer.start_as_current_span(
        f"{identifier} {ctx.method}",
        parent,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            return await work(ctx, call_next)
        except Exception as error:  # Its message may quote a client's input, so only its type is recorded.
            span.set_attribute("error.type", type(error).__qualname__)
            span.set_status(StatusCode.ERROR)
            raise
