"""An ordinary SDK server that knows nothing of mcp-ext."""

from mcp.server import MCPServer

server = MCPServer("calculator")


@server.tool()
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


if __name__ == "__main__":
    server.run()
