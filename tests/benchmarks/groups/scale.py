"""The host with few and many extensions, tools and clients, and with large messages, beside the best peer."""

from ..calls import ADD, ADD_SYNC, GREET, LARGE, LARGE_ARGUMENT, LIST_FEW, LIST_MANY
from ..measures import MEMORY, START_TIME, rate
from ..programs import PORT, ours, peer
from ..rows import Row, in_both_eras
from .host import FASTMCP, FASTMCP_HTTP, HOST, HOST_HTTP, SDK, SDK_HTTP, SDK_JSON, SERVE

STDIO = HOST, (SDK, FASTMCP)
HTTP = HOST_HTTP, (SDK_JSON, SDK_HTTP, FASTMCP_HTTP)
HUNDRED = ours(*SERVE, count=100)
MANY = {"BENCHMARK_FEATURE": "many-tools"}
MANY_STDIO = ours(*SERVE, **MANY), (peer("SDK", "server.py", **MANY), peer("FastMCP", "fastmcp_server.py", **MANY))
MANY_HTTP = (
    ours(*SERVE, "--http", PORT, **MANY),
    peer("SDK json_response", "server.py", PORT, BENCHMARK_FEATURE="many-tools json"),
)
EXTENSION_HTTP = peer("SDK json_response", "server.py", PORT, BENCHMARK_FEATURE="extension json")

ROWS = in_both_eras(
    Row("tools/call, stdio, 1 extension", rate(ADD), ours(*SERVE, count=1), SDK, 3.5),
    Row("tools/call, stdio, 100 extensions", rate(ADD), HUNDRED, SDK, 3.5),
    Row("Start to first reply, 100 extensions", START_TIME, HUNDRED, SDK, None),
    Row("Resident memory, 100 extensions", MEMORY, HUNDRED, SDK, None),
    Row("Sync tool, stdio", rate(ADD_SYNC), *STDIO),
    Row("5 MB result, stdio", rate(LARGE), *STDIO),
    Row("5 MB argument, stdio", rate(LARGE_ARGUMENT), *STDIO),
    Row("tools/list, 10 tools, stdio", rate(LIST_FEW), *STDIO),
    Row("tools/list, 1,000 tools, stdio", rate(LIST_MANY), *MANY_STDIO),
    Row("tools/call, 1,000 tools, stdio", rate(ADD), *MANY_STDIO),
    Row("tools/call, HTTP, 1 client", rate(ADD), *HTTP),
    Row("tools/call, HTTP, 200 clients", rate(ADD, 200), *HTTP),
    Row("Sync tool, HTTP, 16 connections", rate(ADD_SYNC, 16), *HTTP),
    Row("5 MB result, HTTP", rate(LARGE), *HTTP),
    Row("5 MB argument, HTTP", rate(LARGE_ARGUMENT), HOST_HTTP, (SDK_JSON, SDK_HTTP)),
    Row("tools/list, 10 tools, HTTP", rate(LIST_FEW), *HTTP),
    Row("Extension method, HTTP, 16 connections", rate(GREET, 16), HOST_HTTP, EXTENSION_HTTP),
    Row("tools/list, 1,000 tools, HTTP", rate(LIST_MANY), *MANY_HTTP),
)
