"""Starts and stops programs, in a temporary folder and apart from the user's own settings."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.sites import install

from .calls import STACK
from .driver.http import HttpClient
from .driver.wire import BenchmarkError
from .programs import PORT

NOT_INHERITED = ("MCP_EXT_", "FASTMCP_", "PYTHONDONTWRITEBYTECODE")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Lab:
    def __init__(self, seconds):
        self.seconds = seconds  # Of one sample of a rate.
        self.stacks = {}  # What each HTTP server said that it runs on.
        self._root = TemporaryDirectory(prefix="mcp-ext-benchmark-")
        self._folders = {}
        self._running = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.keep_only()
        self._root.cleanup()

    def folder(self, program):
        """The program's working directory. It outlives a process, so that bytecode is compiled only once."""
        if (key := repr(program)) not in self._folders:
            folder = self._folders[key] = Path(self._root.name, str(len(self._folders)))
            (folder / "site").mkdir(parents=True)
            (folder / "log").touch()
            for identifier, source in program.extensions.items():
                install(folder / "site", identifier, source)
        return self._folders[key]

    @contextmanager
    def process(self, program, port=None):
        folder = self.folder(program)
        command = [sys.executable, *(str(port if word == PORT else word) for word in program.arguments)]
        environment = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
        environment |= {"PYTHONPATH": str(folder / "site"), "XDG_CONFIG_HOME": str(folder), **program.environment}
        with (folder / "log").open("wb") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": log if port else subprocess.PIPE, "stderr": log}
            with subprocess.Popen(command, bufsize=0, cwd=folder, env=environment, **streams) as process:
                try:
                    yield process
                finally:
                    if port:
                        process.terminate()
                    process.stdin.close()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(5)
                    process.kill()

    @contextmanager
    def fresh_client(self, program, era):
        port = free_port() if PORT in program.arguments else None
        with self.process(program, port) as process:
            client = HttpClient(process, era, port, program.headers) if port else program.driver(process, era)
            program.check_greeting(str(client.handshake()))
            if port:
                self.stacks[program.name] = client.call(STACK)["content"][0]["text"]
            yield client

    def client(self, program, era):
        """A client of a server that stays up for as long as consecutive rows use it."""
        if (key := (repr(program), era)) not in self._running:
            stack = ExitStack()
            self._running[key] = stack.enter_context(self.fresh_client(program, era)), stack
        return self._running[key][0]

    def keep_only(self, programs=(), era=None):
        for key in self._running.keys() - {(repr(program), era) for program in programs}:
            self._running.pop(key)[1].close()

    @contextmanager
    def blaming(self, program):
        """Name the program in a failure, with its last words, and leave the next row no half-read reply."""
        try:
            yield
        except (BenchmarkError, OSError, subprocess.TimeoutExpired) as error:
            log = (self.folder(program) / "log").read_text(errors="replace")[-2000:]
            self.keep_only()
            raise BenchmarkError(f"{program.name}: {error}\n{log}".rstrip()) from error
