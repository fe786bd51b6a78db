"""An SDK server: the target of `mcp-ext serve`, and the bare peer when run as `server.py [PORT]`."""

import asyncio
import os
import sys

from data import MANY
from mcp.server import MCPServer
from mcp.server.extension import Extension, MethodBinding
from mcp.server.mcpserver import Context
from mcp_types import RequestParams
from tools import TOOLS, add

FEATURE = os.environ.get("BENCHMARK_FEATURE")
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
    extensions=[Greeter()] if FEATURE == "extension" else [],
    middleware=[pass_through] * 10 if FEATURE == "middleware" else [],
)
if FEATURE == "many-tools":
    for number in range(MANY):
        server.add_tool(add, name=f"add_{number}")
else:
    for tool in (*TOOLS, work, hold, release):
        server.add_tool(tool)

if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    elif FEATURE == "json":  # The SDK tuned for speed, so on uvloop too.
        import uvloop

        uvloop.run(server.run_streamable_http_async(port=int(sys.argv[1]), json_response=True))
    else:
        server.run("streamable-http", port=int(sys.argv[1]))
