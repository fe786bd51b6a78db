"""The host in front of a command or a URL, beside FastMCP's proxy in front of the same one."""

import sys
from dataclasses import replace

from ..calls import ADD, LARGE, LIST_MANY
from ..measures import MEMORY, START_TIME, rate
from ..programs import SERVERS, ours, peer
from ..rows import Row, in_both_eras


def proxies(*arguments):
    upstream = (sys.executable, SERVERS / "upstream.py", *arguments)
    return ours("serve", "--", *upstream), peer("FastMCP proxy", "fastmcp_proxy.py", *upstream)


def url_proxies():
    programs = ours("serve"), peer("FastMCP proxy", "fastmcp_proxy.py")
    return [replace(program, arguments=[SERVERS / "beside_url.py", *program.arguments]) for program in programs]


ROWS = in_both_eras(
    Row("Proxy, small calls, one at a time", rate(ADD), *proxies(), 8),
    Row("Proxy, small calls, 64 pipelined", rate(ADD, 64), *proxies(), 8),
    Row("Proxy, 5 MB result", rate(LARGE), *proxies(), 2),
    Row("Proxy, list of 1,000 tools", rate(LIST_MANY), *proxies("many-tools"), 2),
    Row("Proxy to a URL, small calls, one at a time", rate(ADD), *url_proxies(), 5),
    Row("Proxy to a URL, small calls, 16 pipelined", rate(ADD, 16), *url_proxies(), 5),
    Row("Proxy to a URL, 5 MB result", rate(LARGE), *url_proxies(), 2),
    Row("Proxy, start to first reply", START_TIME, *proxies()),
    Row("Proxy, resident memory without the upstream", MEMORY, *proxies()),
)
