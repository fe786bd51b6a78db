"""`beside_url.py ARGUMENTS...` serves upstream.py over HTTP from a child, and becomes `python ARGUMENTS... URL`."""

import json
import os
import socket
import sys
import threading

from upstream import reply_to

HEAD = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


def serve(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with connection, connection.makefile("rb") as incoming:
        length = 0
        for line in incoming:
            if line.lower().startswith(b"content-length:"):
                length = int(line[15:])
            elif line == b"\r\n":
                body = b"".join(reply_to(json.loads(incoming.read(length))))
                connection.sendall(HEAD % (b"200 OK" if body else b"202 Accepted", len(body)) + body)


def accept(listener):
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()


listener = socket.create_server(("127.0.0.1", 0))
ended, alive = os.pipe()
if os.fork():
    os.set_inheritable(alive, True)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    os.execv(sys.executable, [sys.executable, *sys.argv[1:], url])
os.close(alive)
threading.Thread(target=accept, args=(listener,), daemon=True).start()
os.read(ended, 1)
