"""`mcp-ext new`."""
