"""An SDK server: the target of `mcp-ext serve`, and the bare peer when run as `server.py [PORT]`."""

import asyncio
import sys

from mcp.server import MCPServer
from mcp.server.extension import Extension, MethodBinding
from mcp.server.mcpserver import Context
from mcp_types import RequestParams
from tools import FEATURES, TOOLS, add, spare_names

ROOMY = {"max_request_body_size": 2**26}
released = asyncio.Semaphore(0)


class GreetParams(RequestParams):
    name: str


class Greeter(Extension):
    identifier = "com.example/e00"

    def methods(self):
        return [MethodBinding(f"{self.identifier}/greet", GreetParams, self.greet)]

    async def greet(self, ctx, params):
        return {"text": "Hello, " + params.name + "!"}


async def pass_through(ctx, call_next):
    return await call_next(ctx)


async def work(ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    return "done"


async def hold(ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    await released.acquire()
    return "done"


async def release() -> str:
    released.release()
    return "done"


server = MCPServer(
    "benchmark",
    log_level="WARNING",  # Turns the access log off.
    extensions=[Greeter()] if "extension" in FEATURES else [],
    middleware=[pass_through] * 10 if "middleware" in FEATURES else [],
)
for tool in (tools := [*TOOLS, work, hold, release]):
    server.add_tool(tool)
for name in spare_names(len(tools)):
    server.add_tool(add, name=name)

if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    elif "json" in FEATURES:  # The SDK tuned for speed, so on uvloop too.
        import uvloop

        uvloop.run(server.run_streamable_http_async(port=int(sys.argv[1]), json_response=True, **ROOMY))
    else:
        server.run("streamable-http", port=int(sys.argv[1]), **ROOMY)
