"""A server that knows nothing of authorization."""

import os

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import InputRequiredResult
from starlette.responses import PlainTextResponse

from mcp_ext_core import principal


def bank():
    server = MCPServer("bank", log_level=None)

    @server.tool()
    async def whoami() -> dict[str, object]:
        return {"principal": principal(), "process": os.getpid()}

    @server.tool()
    async def pay() -> str:
        return "paid"

    @server.tool()
    async def confirm(ctx: Context) -> str | InputRequiredResult:
        return ctx.request_state or InputRequiredResult(request_state="confirmed")

    @server.custom_route("/accounts", ["GET"])
    @server.custom_route("/health", ["GET"])
    async def accounts(request):
        return PlainTextResponse("3 accounts")

    return server


server = bank()

if __name__ == "__main__":
    server.run()
