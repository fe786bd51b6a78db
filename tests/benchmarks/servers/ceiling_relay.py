"""`ceiling_relay.py COMMAND...`: copies bytes to and from the command on an event loop, and reads none of them."""

import asyncio
import sys

import uvloop


async def copy(reader, writer):
    while data := await reader.read(2**16):
        writer.write(data)


async def main(*command):
    loop, stdin = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    stdout, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1)
    answering = asyncio.create_task(copy(process.stdout, stdout))
    await copy(stdin, process.stdin)
    process.stdin.close()
    await answering


uvloop.run(main(*sys.argv[1:]))
