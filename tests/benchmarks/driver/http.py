"""The driver over Streamable HTTP, on keep-alive connections."""

import selectors
import socket
from contextlib import ExitStack, contextmanager
from time import perf_counter, sleep

from httptools import HttpResponseParser

from .wire import INITIALIZED, LEGACY, MODERN, OPENING, TIMEOUT, Exchange, require

PROGRESS = b'"notifications/progress"'


class Connection:
    """One socket with one request at a time. The `on_` methods are the parser's callbacks."""

    def __init__(self, port, era, session, extra_headers):
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.era, self.session = era, session
        self._port = port
        self._extra_headers = extra_headers
        self._parser = HttpResponseParser(self)

    def on_header(self, name, value):
        self.headers[name.lower()] = value

    def on_body(self, chunk):
        self.body += chunk

    def on_message_complete(self):
        self.complete = True

    def prepare(self, call=None):
        headers = {
            "Host": f"127.0.0.1:{self._port}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Mcp-Protocol-Version": self.era,
            "Mcp-Session-Id": self.session,
            **self._extra_headers,
        }
        if self.era == MODERN:
            headers |= {"Mcp-Method": call.method, "Mcp-Name": call.params.get("name")}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
        self._head = f"POST /mcp HTTP/1.1\r\n{lines}".encode()

    def send(self, body):
        self.headers, self.body, self.complete = {}, b"", False
        self.socket.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))

    def receive(self):
        """Read once, and say whether the response is complete."""
        data = self.socket.recv(65536)
        require(data, "the server closed the connection")
        self._parser.feed_data(data)
        return self.complete

    def wait(self):
        while not self.complete:
            self.receive()
        status = self._parser.get_status_code()
        require(status in (200, 202), f"HTTP status {status}", self.body)

    def finish(self, exchange):
        self.wait()
        earlier, reply = b"", self.body
        if self.headers.get(b"content-type", b"").startswith(b"text/event-stream"):
            earlier, _, event = self.body.rpartition(b"data:")
            reply = event.partition(b"\n")[0]
        require(PROGRESS in earlier or not exchange.call.progress, "no progress before the result", self.body)
        exchange.check(reply)
        return exchange.result

    def begin(self, call):
        exchange = Exchange(call, self.era)
        self.prepare(call)
        self.send(exchange.request())
        return exchange

    def call(self, call):
        return self.finish(self.begin(call))

    def handshake(self):
        result = self.call(OPENING[self.era])
        if self.era == LEGACY:
            self.session = self.headers.get(b"mcp-session-id", b"").decode()
            require(self.session, "the server opened no session")
            self.prepare()
            self.send(INITIALIZED)
            self.wait()
        return result


class HttpClient:
    def __init__(self, process, era, port, headers):
        self.process = process
        self.era = era
        self._port = port
        self._headers = headers
        self._sessions = {}

    @contextmanager
    def _connections(self, count):
        """One for each of `count` clients. Sessions are kept; sockets are not, since servers close idle ones."""
        with ExitStack() as stack:
            connections = []
            for index in range(count):
                connection = Connection(self._port, self.era, self._sessions.get(index), self._headers)
                connections.append(connection)
                stack.enter_context(connection.socket)
                if index not in self._sessions:
                    self._greeting = connection.handshake()
                    self._sessions[index] = connection.session
            yield connections

    def handshake(self):
        deadline = perf_counter() + TIMEOUT
        while True:
            try:
                with self._connections(1):
                    return self._greeting
            except ConnectionRefusedError:
                require(self.process.poll() is None and perf_counter() < deadline, "the server never listened")
                sleep(0.01)

    def call(self, call):
        with self._connections(1) as (connection,):
            return connection.call(call)

    def require_streaming(self, hold, release):
        """`hold` ends only on `release`, which is sent only once its progress is here: a buffered reply times out."""
        with self._connections(2) as (held, other):
            exchange = held.begin(hold)
            while PROGRESS not in held.body:
                require(not held.receive(), "the reply ended before its release", held.body)
            other.call(release)
            held.finish(exchange)

    def rate(self, call, in_flight, seconds):
        with self._connections(in_flight) as connections, selectors.DefaultSelector() as selector:
            replies = 0
            start = perf_counter()
            for connection in connections:
                selector.register(connection.socket, selectors.EVENT_READ, (connection, connection.begin(call)))
            while selector.get_map():
                events = selector.select(TIMEOUT)
                require(events, "no reply in time")
                for key, _ in events:
                    connection, exchange = key.data
                    if connection.receive():
                        connection.finish(exchange)
                        replies += 1
                        if perf_counter() - start < seconds:
                            connection.send(exchange.request())
                        else:
                            selector.unregister(connection.socket)
            return replies / (perf_counter() - start)
