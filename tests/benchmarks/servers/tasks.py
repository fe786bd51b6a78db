"""The host with Tasks. Its store is in the working directory, and is synced as always."""

import asyncio

from mcp.server import MCPServer
from tools import FEATURES, add

from mcp_ext_core import Host

server = MCPServer("benchmark", log_level="WARNING")
server.add_tool(add)
server.add_tool(add, name="add_later")


@server.tool()
async def wait() -> None:
    await asyncio.Future()


host = Host(server)
if "no-tasks" not in FEATURES:
    from mcp_ext_plugins.tasks import Tasks

    host.install(Tasks(store="tasks.db", modes={"add_later": "always", "wait": "always"}, max_running=10_000))
host.run()
