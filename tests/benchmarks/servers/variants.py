"""The host with as many variants in its process as asked, or none: `variants.py COUNT`."""

import sys

from mcp.server import MCPServer
from tools import TOOLS

from mcp_ext_core import Host
from mcp_ext_plugins.variants import Variant, Variants


def make_server():
    server = MCPServer("benchmark", log_level="WARNING")
    for tool in TOOLS:
        server.add_tool(tool)
    return server


if __name__ == "__main__":
    variants = [Variant(id=f"v{n}", description="One of many", target=make_server()) for n in range(int(sys.argv[1]))]
    host = Host(None if variants else make_server())
    if variants:
        host.install(Variants(variants=variants))
    host.run()
