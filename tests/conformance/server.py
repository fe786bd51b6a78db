"""What the conformance suite's core scenarios ask of a server, on the plain SDK.

`python server.py` serves stdio, and `python server.py PORT` serves Streamable HTTP.
"""

import sys
import warnings

from features import content, input_required, notifications, requests, schemas
from mcp.server import MCPServer
from mcp.server.caching import CACHEABLE_METHODS, CacheHint
from mcp.shared.exceptions import MCPDeprecationWarning

# Logging and sampling are deprecated, but the suite still checks them.
warnings.simplefilter("ignore", MCPDeprecationWarning)

server = MCPServer(
    "conformance",
    version="1.0.0",
    log_level="WARNING",
    tools=schemas.tools(),
    cache_hints=dict.fromkeys(CACHEABLE_METHODS, CacheHint(ttl_ms=1000, scope="public")),
)
for feature in (content, notifications, requests, input_required):
    feature.register(server)

if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
