"""The conformance server over stdio, for one era only: `python one_era.py old|new`."""

import sys
from pathlib import Path

import anyio
from mcp import MCPError
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server

from mcp_ext_core.sdk import low_level

sys.path.insert(0, str(Path(__file__).parents[1] / "conformance"))
from server import server


async def refuse_handshake(ctx, call_next):
    if ctx.method == "initialize":
        raise MCPError(-32601, "Method not found")
    return await call_next(ctx)


async def serve_handshake_era(inner):
    async with inner.lifespan(inner) as state, stdio_server() as streams:
        await serve_loop(inner, *streams, lifespan_state=state)


if sys.argv[1] == "old":
    anyio.run(serve_handshake_era, low_level(server))
else:
    low_level(server).middleware.append(refuse_handshake)
    server.run()
