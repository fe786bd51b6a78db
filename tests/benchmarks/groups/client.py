"""Calls from Python and from the command line, beside the SDK's client and FastMCP's."""

import shlex
import sys
from dataclasses import replace

from ..calls import ADD, LARGE
from ..driver.timed import TimedClient
from ..measures import RUN_TIME, rate
from ..programs import SERVERS, Program, ours
from ..rows import Row, in_both_eras


def callers(interface):
    def caller(name, library):
        return Program(name, [SERVERS / "caller.py", library, interface], driver=TimedClient)

    extensions = ours().extensions
    mentions = () if interface == "stdio" else tuple(extensions)
    with_extensions = replace(caller("mcp-ext", "ours"), extensions=extensions, mentions=mentions)
    return with_extensions, (caller("SDK", "sdk"), caller("FastMCP", "fastmcp"))


def fastmcp(*arguments, mentions):
    return Program("FastMCP", ["-m", "fastmcp.cli", *arguments, "--command", shlex.join(SERVER)], mentions=mentions)


SERVER = [sys.executable, str(SERVERS / "upstream.py")]
CALL = ours("call", "tools/call", '{"name": "add", "arguments": {"a": 2, "b": 3}}', "--", *SERVER, mentions=('"5"',))
FASTMCP_CALL = fastmcp("call", "--target", "add", "--input-json", '{"a": 2, "b": 3}', "--json", mentions=('"5"',))
LIST = ours("call", "tools/list", "--", *SERVER, mentions=("large",))

ROWS = [
    *in_both_eras(
        Row("Python, client and server in one process", rate(ADD), *callers("python")),
        Row("Client, stdio, one at a time", rate(ADD), *callers("stdio")),
        Row("Client, stdio, 64 at once", rate(ADD, 64), *callers("stdio")),
        Row("Client, stdio, 5 MB result", rate(LARGE), *callers("stdio")),
        Row("Client, HTTP, 16 at once", rate(ADD, 16), *callers("http")),
        Row("Client, HTTP, 5 MB result", rate(LARGE), *callers("http")),
    ),
    Row("mcp-ext call, a tool of a command", RUN_TIME, CALL, FASTMCP_CALL),
    Row("mcp-ext call, the tools of a command", RUN_TIME, LIST, fastmcp("list", "--json", mentions=("large",))),
]
