"""Apps (SEP-1865): HTML views for the tools of any server."""

from mcp_ext_plugins.apps.client import AppsClient
from mcp_ext_plugins.apps.extension import Apps
from mcp_ext_plugins.apps.view import Csp, View

__all__ = ["Apps", "AppsClient", "Csp", "View"]
