"""A stdio server of both eras that costs next to nothing, so that a proxy is what is measured."""

import json
import sys
from functools import cache

from data import LARGE_LINES, LINE, MANY

INFO = {"name": "upstream", "version": "1"}
CAPABILITIES = {"tools": {}}
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
NAMES = [f"add_{number}" for number in range(MANY)] if "many-tools" in sys.argv else ["add", "large"]


def result_of(method, tool):
    match method:
        case "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "serverInfo": INFO}
        case "server/discover":
            meta = {"io.modelcontextprotocol/serverInfo": INFO}
            return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, "_meta": meta}
        case "tools/list":
            return {"tools": [{"name": name, "description": "Add numbers.", "inputSchema": SCHEMA} for name in NAMES]}
        case "tools/call":
            return {"content": [{"type": "text", "text": LINE * LARGE_LINES if tool == "large" else "5"}]}
        case "ping":
            return {}
    return None


@cache
def answer(method, tool, modern):
    if (result := result_of(method, tool)) is None:
        return b'"error":{"code":-32601,"message":"Method not found"}}\n'
    if modern:
        result["resultType"] = "complete"
        if method != "tools/call":
            result |= {"ttlMs": 0, "cacheScope": "private"}
    return b'"result":%b}\n' % json.dumps(result, separators=(",", ":")).encode()


def reply_to(message):
    """In pieces, so that a large one is not copied."""
    if "id" not in message:
        return ()
    params = message.get("params") or {}
    modern = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", ())
    head = b'{"jsonrpc":"2.0","id":%b,' % json.dumps(message["id"]).encode()
    return head, answer(message["method"], params.get("name"), modern)


def main():
    for line in sys.stdin.buffer:
        sys.stdout.buffer.writelines(reply_to(json.loads(line)))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
