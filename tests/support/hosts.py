"""Hosts in the test's own process."""

import socket
import threading
import time
from contextlib import contextmanager

import pytest
import uvicorn
from mcp import MCPError
from mcp.server import MCPServer

from mcp_ext_core import Host
from tests.support.processes import LOOPBACK, START_SECONDS


def hosting(*extensions, target=None, config=None):
    host = Host(target, config=config)
    for extension in extensions:
        host.install(extension)
    return host


def calculator(**options):
    server = MCPServer("calculator", log_level=None, **options)

    @server.tool()
    async def add(a: int, b: int) -> int:
        return a + b

    return server


def config_file(folder, text):
    (path := folder / "mcp-ext.toml").write_text(text, encoding="utf-8")
    return path


async def error_of(call):
    """The error that a request is answered with."""
    with pytest.raises(MCPError) as caught:
        await call
    return caught.value.error


def wait_until(condition):
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true"
        time.sleep(0.005)


@contextmanager
def listening(app, path="/mcp"):
    """Serve an ASGI app on loopback from a thread, and yield the URL of `path`."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=5))
    with socket.create_server((LOOPBACK, 0)) as listener:
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}{path}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            assert server.started, "The app did not start"
            yield url
        finally:
            server.should_exit = True
            thread.join(START_SECONDS)
