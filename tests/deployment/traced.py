"""A host that prints its spans to stderr, one JSON object on each line."""

import sys

from mcp.server import MCPServer
from mcp.server.extension import ToolBinding
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from mcp_ext_core import Extension, Host, intercept, method


class Outer(Extension):
    identifier = "com.example/outer"

    @intercept("tools/call", stage="front")
    async def split(self, ctx, call_next):
        return await call_next(ctx)


class Inner(Extension):
    identifier = "com.example/inner"

    @intercept("tools/call")
    async def guard(self, ctx, call_next):
        return await call_next(ctx)

    @method("com.example/inner/fail")
    async def fail(self, password: str) -> dict[str, str]:
        raise ValueError("It went wrong")

    def tools(self):
        def added() -> str:
            return "added"

        return [ToolBinding(added)]


server = MCPServer("traced")


@server.tool()
def own() -> str:
    return "own"


if __name__ == "__main__":
    exporter = ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: span.to_json(indent=None) + "\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    host = Host(server)
    host.install(Outer())
    host.install(Inner())
    host.run()
