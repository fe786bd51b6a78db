"""Calls tools through a client library, as `driver/timed.py` orders: `caller.py LIBRARY {python|stdio|http}`.

In Python each library has its own server. Over a transport all have the same one, so that the clients are compared.
"""

import asyncio
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter, sleep

from data import LARGE_LINES, LINE

HERE = Path(__file__).parent
CALLS = {"add": ({"a": 2, "b": 3}, "5"), "large": ({}, LINE * LARGE_LINES)}


def ours(target, mode):
    from mcp_ext_core import Host, connect

    if target is None:
        from server import server

        target = Host(server)
    return connect(target, mode=mode)


def sdk(target, mode):
    from mcp import Client, StdioServerParameters

    if target is None:
        from server import server as target
    elif isinstance(target, list):
        target = StdioServerParameters(command=target[0], args=target[1:])
    return Client(target, mode=mode)


def fastmcp(target, mode):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    if target is None:
        from fastmcp_server import server as target
    elif isinstance(target, list):
        target = StdioTransport(target[0], target[1:], keep_alive=False)
    return Client(target, mode=mode)


@contextmanager
def target_for(interface):
    if interface != "http":
        yield [sys.executable, str(HERE / "upstream.py")] if interface == "stdio" else None
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    command = [sys.executable, "-m", "mcp_ext_core", "serve", HERE / "server.py", "--http", str(address[1])]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) as server:
        try:
            while server.poll() is None and not is_listening(address):
                sleep(0.02)
            yield f"http://127.0.0.1:{address[1]}/mcp"
        finally:
            server.terminate()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


async def rate(client, tool, in_flight, seconds):
    arguments, expected = CALLS[tool]

    async def keep_calling():
        count = 0
        while perf_counter() - start < seconds:
            assert (await client.call_tool(tool, arguments)).content[0].text == expected
            count += 1
        return count

    start = perf_counter()
    return sum(await asyncio.gather(*(keep_calling() for _ in range(in_flight)))) / (perf_counter() - start)


async def main(library, target):
    era = sys.stdin.readline().strip()
    async with library(target, "legacy" if era < "2026" else "auto") as client:
        assert client.session.protocol_version == era
        print(client.session.server_capabilities, flush=True)
        while order := (await asyncio.to_thread(sys.stdin.readline)).split():
            print(await rate(client, order[0], int(order[1]), float(order[2])), flush=True)


if __name__ == "__main__":
    with target_for(sys.argv[2]) as target:
        asyncio.run(main({"ours": ours, "sdk": sdk, "fastmcp": fastmcp}[sys.argv[1]], target))
