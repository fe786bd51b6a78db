"""FastMCP's proxy in its fastest mode: `fastmcp_proxy.py COMMAND...` or `fastmcp_proxy.py URL`."""

import asyncio
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def main(command, *arguments):
    # Given a connected client, the proxy reuses its session; by default it opens one for each request.
    # The older era upstream costs it a little less than the newer, whichever era is in front.
    target = StdioTransport(command, list(arguments)) if arguments else command
    async with Client(target, mode="legacy") as client:
        await create_proxy(client).run_async(show_banner=False, log_level="WARNING")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
