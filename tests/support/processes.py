"""Child processes for tests: the command under test, servers on loopback ports, and outside programs."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

MCP_EXT = [sys.executable, "-m", "mcp_ext_core"]
LOOPBACK = "127.0.0.1"
START_SECONDS = 90
STOP_SECONDS = 10


@dataclass(frozen=True)
class Served:
    """A process that listens on a loopback port."""

    process: subprocess.Popen
    port: int
    log: Path

    @property
    def url(self):
        return f"http://{LOOPBACK}:{self.port}/mcp"

    def stderr(self):
        """What the process has written to stderr so far. The file is gone once `serving` has ended."""
        return self.log.read_text(encoding="utf-8", errors="replace")


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


@contextmanager
def serving(argv_for_port, env=None, cwd=None):
    """Run `argv_for_port(port)` until the block ends, yielding once it listens. `env` adds to this process's own."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "stderr"
        # A file, because a pipe that nobody reads would fill up and block the server.
        with log.open("wb") as stderr:
            process = subprocess.Popen(
                [str(argument) for argument in argv_for_port(port)],
                env=environment(env),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )
        try:
            served = Served(process, port, log)
            _wait_until_listening(served)
            yield served
        finally:
            _stop(process)


def environment(extra=None):
    """This process's environment with `extra` on top; its values may be paths."""
    return os.environ | {name: str(value) for name, value in (extra or {}).items()}


def require_program(name):
    """The path of a program, given its name or path."""
    return shutil.which(name) or unavailable(f"{name} is not installed")


def unavailable(reason):
    """Skip the test, except in CI, where a skip would hide that it never runs."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _wait_until_listening(served):
    deadline = time.monotonic() + START_SECONDS
    while (status := served.process.poll()) is None:
        try:
            socket.create_connection((LOOPBACK, served.port), timeout=1).close()
        except OSError:
            if time.monotonic() > deadline:
                pytest.fail(f"{served.process.args} did not listen within {START_SECONDS} s:\n{served.stderr()}")
            time.sleep(0.02)
        else:
            return
    pytest.fail(f"{served.process.args} exited with status {status} before it listened:\n{served.stderr()}")


def _stop(process):
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
