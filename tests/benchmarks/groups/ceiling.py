"""For the goals that are hardest to reach: what is left when the host's own work is taken away."""

import sys

from ..calls import ADD
from ..driver.wire import MODERN
from ..measures import rate
from ..programs import PORT, SERVERS, peer
from ..rows import Row
from .host import SDK_HTTP
from .proxy import proxies

RUNNER = peer("The SDK's runner", "ceiling_http.py", PORT)
RELAY = peer("A relay of bytes", "ceiling_relay.py", sys.executable, SERVERS / "upstream.py")

ROWS = [
    Row("Only uvicorn and the SDK's runner, HTTP, 16 connections", rate(ADD, 16), RUNNER, SDK_HTTP, None, MODERN),
    Row("Only copying bytes, one call at a time", rate(ADD), RELAY, proxies()[1], None, MODERN),
]
