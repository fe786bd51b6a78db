"""Requests as bytes in either protocol era, and the check of their replies."""

import itertools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

LEGACY, MODERN = ERAS = ("2025-11-25", "2026-07-28")
TIMEOUT = 30
CLIENT_INFO = {"name": "benchmark", "version": "1"}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": {},
}
INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'

# IDs of one width keep the Content-Length of a request constant.
IDS = itertools.count(10**9)
ID = re.compile(rb'"id": ?(\d{10})')


class BenchmarkError(Exception):
    """A program did not do the work, so it has no figure."""


def require(condition, problem, evidence=None):
    if not condition:
        raise BenchmarkError(problem if evidence is None else f"{problem}: {evidence[:500]!r}")


@dataclass(frozen=True)
class Call:
    method: str
    params: dict
    accepts: Callable  # (result) -> whether it is the right one
    progress: bool = False


OPENING = {
    LEGACY: Call(
        "initialize",
        {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": CLIENT_INFO},
        lambda result: result["protocolVersion"] == LEGACY,
    ),
    MODERN: Call("server/discover", {}, lambda result: MODERN in result["supportedVersions"]),
}


class Exchange:
    """One call, sent many times."""

    def __init__(self, call, era):
        meta = (ENVELOPE if era == MODERN else {}) | ({"progressToken": "p"} if call.progress else {})
        meta |= call.params.get("_meta", {})
        params = call.params | ({"_meta": meta} if meta else {})
        rest = json.dumps({"method": call.method, "params": params}, separators=(",", ":"))
        self.call = call
        self.result = None
        self.pending = set()
        self._rest = rest[1:].encode()
        self._proven = None

    def request(self):
        self.pending.add(number := b"%d" % next(IDS))
        return b'{"jsonrpc":"2.0","id":%b,%b' % (number, self._rest)

    def check(self, reply):
        """Parse a reply only if it differs, apart from its ID, from the last one that proved right."""
        found = ID.search(reply)
        require(found and found[1] in self.pending, "not a reply to a pending request", reply)
        self.pending.remove(found[1])
        start, end = found.span(1)
        if self._proven:
            head, tail = self._proven  # Compared in place: copying 5 MB would show in the figure.
            if (start, len(reply) - end) == (len(head), len(tail)) and reply.startswith(head) and reply.endswith(tail):
                return
        try:
            self.result = json.loads(reply)["result"]
            right = not self.result.get("isError") and self.call.accepts(self.result)
        except (ValueError, LookupError, TypeError):
            right = False
        require(right, f"wrong answer to {self.call.method}", reply)
        self._proven = reply[:start], reply[end:]
