"""fastmcp-tasks in memory, which syncs nothing."""

from datetime import timedelta

from fastmcp import FastMCP
from fastmcp_tasks import TasksExtension
from tools import FEATURES, add

tuning = {"concurrency": 64, "minimum_check_interval": timedelta(milliseconds=1)} if "tuned" in FEATURES else {}
server = FastMCP("benchmark")
server.add_extension(TasksExtension(url="memory://", **tuning))
server.tool(add, name="add_later", task=True)
server.run(show_banner=False, log_level="WARNING")
