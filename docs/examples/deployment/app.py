"""For an ASGI server with several worker processes. MCP_EXT_CONFIG names the config file."""

from mcp_ext_core import Host

app = Host("reports.py").asgi()
