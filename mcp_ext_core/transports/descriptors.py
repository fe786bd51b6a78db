"""Taking stdin and stdout away from the rest of the process, and connecting them to the event loop."""

import asyncio
import os
import select
import socket
import stat
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

from mcp.os.win32.utilities import rebind_std_handle_to_fd

from mcp_ext_core.transports.lines import LineReader, LineWriter

_CHUNK = 256 * 1024


@cache
def claim_stdio() -> tuple[int, int]:
    """Return private copies of stdin and stdout. From now on stdin is empty and stdout is stderr, for children too.

    They are never given back, so that what prints at exit misses the wire as well.
    """
    private = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if sys.platform == "win32":
        rebind_std_handle_to_fd(0)
        rebind_std_handle_to_fd(1)
    sys.stdout.flush()  # Only now, so that what was printed earlier goes to stderr.
    sys.stdout = sys.stderr
    return private


@asynccontextmanager
async def connected(reader: LineReader, writer: LineWriter, flush_timeout: float) -> AsyncIterator[None]:
    stdin, stdout = claim_stdio()
    loop = asyncio.get_running_loop()
    copier = None
    if _can_be_polled(stdin, stdout):
        await loop.connect_read_pipe(lambda: reader, os.fdopen(os.dup(stdin), "rb", 0))
        await loop.connect_write_pipe(lambda: writer, os.fdopen(os.dup(stdout), "wb", 0))
    else:  # Threads copy to and from sockets, so that all else is the same code.
        (our_input, their_input), (our_output, their_output) = socket.socketpair(), socket.socketpair()
        _start_copying(their_input, partial(_read, stdin), their_input.send)
        copier = _start_copying(their_output, lambda: their_output.recv(_CHUNK), partial(_write, stdout))
        await loop.create_connection(lambda: reader, sock=our_input)
        await loop.create_connection(lambda: writer, sock=our_output)
    try:
        yield
    finally:
        reader.close()
        writer.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(flush_timeout):
                await writer.closed.wait()
                while copier and copier.is_alive():  # noqa: ASYNC110  # A thread sets no asyncio event.
                    await asyncio.sleep(0.002)
        if copier is None:  # The flag is shared with whoever else holds these pipes.
            os.set_blocking(stdin, True)
            os.set_blocking(stdout, True)


def _can_be_polled(stdin: int, stdout: int) -> bool:
    """Polling makes a descriptor non-blocking, which must not reach a terminal, or stderr through `2>&1`."""
    if sys.platform == "win32":
        return False
    files = [os.fstat(descriptor) for descriptor in (stdin, stdout, 2)]
    distinct = len({(file.st_dev, file.st_ino) for file in files}) == len(files)
    return distinct and all(stat.S_ISFIFO(file.st_mode) or stat.S_ISSOCK(file.st_mode) for file in files[:2])


def _read(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _CHUNK)
        except BlockingIOError:  # Whoever shares it may have made it non-blocking.
            select.select([descriptor], [], [])


def _write(descriptor: int, data: memoryview) -> int:
    try:
        return os.write(descriptor, data)
    except BlockingIOError:
        select.select([], [descriptor], [])
        return 0


def _start_copying(
    end: socket.socket, read: Callable[[], bytes], write: Callable[[memoryview], int]
) -> threading.Thread:
    def copy() -> None:
        with end, suppress(OSError):
            while data := memoryview(read()):
                while data:
                    data = data[write(data) :]

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
