"""The same tools on FastMCP: `fastmcp_server.py [PORT]`."""

import sys

from fastmcp import FastMCP
from tools import TOOLS, add, spare_names

server = FastMCP("benchmark", tools=TOOLS)
for name in spare_names(len(TOOLS)):
    server.tool(add, name=name)

if __name__ == "__main__":
    http = {"transport": "http", "port": int(sys.argv[1])} if sys.argv[1:] else {}
    server.run(show_banner=False, log_level="WARNING", **http)
