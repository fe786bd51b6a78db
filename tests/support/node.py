"""Command lines for the Node.js programs in tests/node. Each skips the test, or fails it in CI, until `npm ci` ran."""

import os
from pathlib import Path

from tests.support.processes import unavailable

PROJECT = Path(__file__).parents[1] / "node"
MODULES = PROJECT / "node_modules"


def node(*arguments):
    """Node 22, which the conformance suite needs and the system may lack."""
    program = MODULES / "node" / "bin" / ("node.exe" if os.name == "nt" else "node")
    return [_installed(program), *map(str, arguments)]


def script(name, *arguments):
    """One of our own scripts in tests/node."""
    return node(PROJECT / name, *arguments)


def conformance(*arguments):
    return _official("conformance", *arguments)


def server_everything(transport="stdio"):
    """The reference server. With `streamableHttp` or `sse` it reads its port from the environment's PORT."""
    return _official("server-everything", transport)


def server_filesystem(*folders):
    return _official("server-filesystem", *folders)


def _official(package, *arguments):
    # The launchers in node_modules/.bin would run whichever Node is on PATH.
    return node(_installed(MODULES / "@modelcontextprotocol" / package / "dist" / "index.js"), *arguments)


def _installed(path):
    if not path.exists():
        unavailable(f"{path} is missing. Run `npm ci` in {PROJECT}")
    return str(path)
