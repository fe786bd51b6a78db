"""The conformance server as a command that starts at once, since the suite needs dozens of its processes.

`python forking.py SOCKET PORT` imports the server once, and then listens on PORT to show that it is ready. It forks for
each command that hands it a stdin and a stdout through SOCKET, with the eras to serve: `old`, `new` or `both`.
"""

import os
import signal
import socket
import sys

import anyio
from mcp import MCPError
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from server import server

from mcp_ext_core.sdk import low_level


async def refuse_handshake(ctx, call_next):
    if ctx.method == "initialize":
        raise MCPError(-32601, "Method not found")
    return await call_next(ctx)


async def serve_handshake_era(inner):
    async with inner.lifespan(inner) as state, stdio_server() as streams:
        await serve_loop(inner, *streams, lifespan_state=state)


def serve(command):
    eras, (stdin, stdout), _, _ = socket.recv_fds(command, 8, 2)
    os.dup2(stdin, 0)
    os.dup2(stdout, 1)
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    if eras == b"old":
        return anyio.run(serve_handshake_era, low_level(server))
    if eras == b"new":
        low_level(server).middleware.append(refuse_handshake)
    return server.run()


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
with (
    socket.create_server(sys.argv[1], family=socket.AF_UNIX) as listener,
    socket.create_server(("127.0.0.1", int(sys.argv[2]))),
):
    while True:
        with listener.accept()[0] as command:
            if not os.fork():
                try:
                    serve(command)
                finally:
                    os._exit(0)
