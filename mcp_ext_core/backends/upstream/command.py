"""The channel to a command: its stdin and stdout."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from mcp.shared.dispatcher import as_request_id
from mcp_types import INTERNAL_ERROR, JSONRPCMessage

from mcp_ext_core.backends.upstream.channel import EndedError, LostAnswerError, Received
from mcp_ext_core.backends.upstream.options import Upstream
from mcp_ext_core.backends.upstream.process_tree import ProcessTree
from mcp_ext_core.errors import HostError
from mcp_ext_core.log import logger
from mcp_ext_core.transports import wire
from mcp_ext_core.transports.lines import LineReader, LineTooLongError, LineWriter

_STDERR_TAIL = 2000
_LAST_WORDS = 0.1
"""How long to wait for the rest of the output once the process, or just its stdout, has ended."""


def find_program(upstream: Upstream, environment: Mapping[str, str]) -> str:
    assert upstream.command is not None
    name = upstream.command[0]
    if upstream.cwd and not upstream.cwd.is_dir():
        raise HostError(f"The upstream `{upstream}` cannot be started: there is no folder {upstream.cwd}. Correct cwd.")
    is_path = os.sep in name or "/" in name
    program = shutil.which((upstream.cwd or Path.cwd()) / name if is_path else name, path=environment.get("PATH"))
    if program is None:
        fix = "Write its arguments as separate words" if " " in name else "Install it, or give its full path"
        raise HostError(f"The upstream `{upstream}` cannot be started: no such program was found. {fix}.")
    return os.fspath(program)


@asynccontextmanager
async def open_command(upstream: Upstream, environment: Mapping[str, str], limit: int) -> AsyncIterator["Command"]:
    assert upstream.command is not None
    command = Command(limit)
    with ExitStack() as until_ended:
        try:
            async with _stdout_to(command.reader, until_ended) as stdout:
                transport, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: command,
                    find_program(upstream, environment),
                    *upstream.command[1:],
                    stdout=stdout,
                    env=environment,
                    cwd=upstream.cwd,
                    start_new_session=True,  # Signals meant for us must not end it before our requests have drained.
                )
        except (OSError, ValueError) as error:
            raise HostError(f"The upstream `{upstream}` cannot be started: {error}") from None
        tree = ProcessTree(transport.get_pid(), command.exited)
        try:
            yield command
        finally:
            tree.note_descendants()
            command.writer.close()
            await tree.end()
            transport.close()


@asynccontextmanager
async def _stdout_to(reader: LineReader, until_ended: ExitStack) -> AsyncIterator[int]:
    """A real pipe, which `reader` can widen for large answers. uvloop would give the command a narrow socket."""
    if sys.platform == "win32":  # Its event loop reads only the pipes that it has made.
        yield subprocess.PIPE
        return
    ours, theirs = os.pipe()
    try:
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: reader, os.fdopen(ours, "rb", 0))
        until_ended.callback(pipe.close)
        yield theirs
    finally:
        os.close(theirs)


class Command(asyncio.SubprocessProtocol):
    is_spent = False

    def __init__(self, limit: int) -> None:
        self.writer = LineWriter()
        self.has_room = self.writer.has_room
        self.exited = asyncio.Event()
        self.reader = LineReader(limit)
        self._limit = limit
        self._stderr = b""
        self._stderr_ended = asyncio.Event()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.SubprocessTransport = transport
        self.writer.connection_made(transport.get_pipe_transport(0))
        if stdout := transport.get_pipe_transport(1):
            self.reader.connection_made(stdout)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            return self.reader.data_received(data)
        self._stderr = (self._stderr + data)[-_STDERR_TAIL:]
        with suppress(OSError):
            os.write(2, data)
        return None

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2:
            self._stderr_ended.set()
        else:
            (self.writer if fd == 0 else self.reader).connection_lost(exc)

    def process_exited(self) -> None:
        self.exited.set()
        self.reader.end_when_quiet(_LAST_WORDS)  # A child of its own may hold the pipe open.

    def pause_writing(self) -> None:
        self.writer.pause_writing()

    def resume_writing(self) -> None:
        self.writer.resume_writing()

    def send(self, message: JSONRPCMessage, headers: Mapping[str, str]) -> None:
        self.writer.write(wire.encode(message))

    async def receive(self) -> Received:
        while True:
            try:
                if (line := await self.reader.read()) is None:
                    raise EndedError(await self._epitaph())
                return Received(wire.decode(line))
            except LineTooLongError:
                raise LostAnswerError(f"sent more than {self._limit} bytes at once (limits.message_size)") from None
            except wire.MalformedError as error:
                if received := _salvage(line or b"", error):
                    return received

    async def _epitaph(self) -> str:
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * _LAST_WORDS):
                await self.exited.wait()
                await self._stderr_ended.wait()
        status = self._transport.get_returncode()
        return "closed its stdout" if status is None else f"exited with status {status}"

    @property
    def last_output(self) -> str:
        return self._stderr.decode(errors="replace").strip()


def _salvage(line: bytes, error: wire.MalformedError) -> Received | None:
    """Fail the call that an unreadable answer was for. Any other such line is a banner or a stray print."""
    with suppress(ValueError, RecursionError):
        match json.loads(line.decode(errors="replace")):
            case {"jsonrpc": _, "id": answered, **rest} if "method" not in rest:
                reason = f"The upstream's answer cannot be read. {error}"
                return Received(wire.error_reply(as_request_id(answered), INTERNAL_ERROR, reason))
    logger.warning("Skipped a line of the upstream's stdout that is no MCP message (%d bytes)", len(line))
    return None
