"""The host on a server in its own process, beside that server run by the bare SDK."""

from ..calls import ADD, GREET
from ..measures import HUGE_LINE_MEMORY, MEMORY, RUN_TIME, START_TIME, rate, streamed_rate
from ..programs import INTERCEPTOR, PORT, SERVERS, Program, ours, peer
from ..rows import Row, in_both_eras

SERVE = ("serve", SERVERS / "server.py")

HOST = ours(*SERVE)
HOST_LAYERS = ours(*SERVE, source=INTERCEPTOR)
HOST_HTTP = ours(*SERVE, "--http", PORT)

SDK = peer("SDK", "server.py")
SDK_EXTENSION = peer("SDK", "server.py", BENCHMARK_FEATURE="extension")
SDK_LAYERS = peer("SDK, ten middleware layers", "server.py", BENCHMARK_FEATURE="middleware")
SDK_HTTP = peer("SDK default", "server.py", PORT)
SDK_JSON = peer("SDK json_response", "server.py", PORT, BENCHMARK_FEATURE="json")
SDK_IMPORT = Program("import mcp.server", ["-c", "import mcp.server"])
FASTMCP = peer("FastMCP", "fastmcp_server.py")
FASTMCP_HTTP = peer("FastMCP", "fastmcp_server.py", PORT)

ROWS = [
    *in_both_eras(
        Row("tools/call, stdio, one at a time", rate(ADD), HOST, SDK, 3.5),
        Row("tools/call, stdio, 64 pipelined", rate(ADD, 64), HOST, SDK, 3.5),
        Row("Extension method, stdio, one at a time", rate(GREET), HOST, SDK_EXTENSION, 2.5),
        Row("Extension method, stdio, 64 pipelined", rate(GREET, 64), HOST, SDK_EXTENSION, 2.5),
        Row("tools/call, stdio, beside FastMCP", rate(ADD), HOST, FASTMCP),
        Row("Ten interceptors, stdio, one at a time", rate(ADD), HOST_LAYERS, SDK_LAYERS, 2.5),
        Row("Ten interceptors, stdio, 64 pipelined", rate(ADD, 64), HOST_LAYERS, SDK_LAYERS, 2.5),
        Row("tools/call, HTTP, 16 connections", rate(ADD, 16), HOST_HTTP, SDK_HTTP, 3),
        Row("Streamed progress, HTTP, 16 connections", streamed_rate(16), HOST_HTTP, SDK_HTTP, 2),
        Row("tools/call, HTTP, beside json_response", rate(ADD, 16), HOST_HTTP, SDK_JSON, 1.5),
        Row("tools/call, HTTP, beside FastMCP", rate(ADD, 16), HOST_HTTP, FASTMCP_HTTP),
        Row("Start to first reply", START_TIME, HOST, SDK, 1.2),
        Row("Resident memory", MEMORY, HOST, SDK, 1.2),
        Row("Peak memory, refusing a 1 GB line", HUGE_LINE_MEMORY, HOST, goal=250),
    ),
    Row("mcp-ext list, 100 extensions", RUN_TIME, ours("list", count=100), SDK_IMPORT, 1 / 3),
    Row("mcp-ext --help, 100 extensions", RUN_TIME, ours("--help", count=100, mentions=("serve",)), SDK_IMPORT, 1 / 3),
]
