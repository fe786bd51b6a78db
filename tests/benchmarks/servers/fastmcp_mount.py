"""FastMCP with two servers mounted, which is its nearest thing to variants."""

from fastmcp import FastMCP
from tools import TOOLS

server = FastMCP("benchmark")
for name in ("v0", "v1"):
    server.mount(FastMCP(name, tools=TOOLS), namespace=name)

if __name__ == "__main__":
    server.run(show_banner=False, log_level="WARNING")
