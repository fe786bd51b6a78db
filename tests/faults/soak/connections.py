"""Raw clients that cost little for each request, and notice an answer too many."""

import asyncio
import itertools
import time
from collections import deque
from urllib.parse import urlencode

from httptools import HttpResponseParser
from pydantic_core import from_json, to_json

from mcp_ext_plugins.variants import META_KEY
from tests.faults.soak.deployment import SECRET
from tests.faults.upstream import LEGACY, MODERN
from tests.support.processes import LOOPBACK

INFO = {"name": "soak", "version": "1"}
CAPABILITIES = {"elicitation": {"form": {}}}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": INFO,
    "io.modelcontextprotocol/clientCapabilities": CAPABILITIES | {"extensions": {"io.modelcontextprotocol/tasks": {}}},
}
_STALE = 2.0
"""A request could cross the server's closing of a socket that has been idle for five seconds."""
_IDS = itertools.count(1)


def _settle(future, message):
    if not future.cancelled():  # As all are when the run is given up.
        future.set_result(message)


class Exchange:
    """One request, and all that comes back for it."""

    def __init__(self, client, method, params, variant):
        self.id = next(_IDS)
        self.method, self.params, self.variant = method, params, variant
        meta = {"progressToken": self.id} if "progress" in params.get("arguments", ()) else {}
        meta |= ENVELOPE if client.version == MODERN else {}
        meta |= {META_KEY: variant} if variant and isinstance(client, Pipes) else {}  # Over HTTP it is a header.
        self.body = to_json({"jsonrpc": "2.0", "id": self.id, "method": method, "params": {**params, "_meta": meta}})
        self.progress = []
        self.answer = asyncio.get_running_loop().create_future()
        self.has_begun = asyncio.Event()


class Client:
    """What both transports do with a message. `fail` is told of each that should not have come."""

    principal = None

    def __init__(self, name, version, fail):
        self.name, self.version, self.fail = name, version, fail
        self.pending = {}
        self.cancelled = set()
        self.askable = set()
        """The tags of its calls that ask, and of the tasks that it follows."""

    async def connect(self):
        """Be ready to send."""

    async def open(self):
        await self.connect()
        if self.version == MODERN:
            return await self.start("server/discover", {}).answer
        hello = {"protocolVersion": LEGACY, "capabilities": CAPABILITIES, "clientInfo": INFO}
        reply = await self.start("initialize", hello).answer
        await self.tell({"method": "notifications/initialized"})
        return reply

    def answer_to(self, question):
        if (tag := question["params"]["message"]) not in self.askable:
            self.fail(f"{self.name} put another's question", (self.principal, question))
        return {"action": "accept", "content": {"word": tag}}

    def start(self, method, params, variant=None):
        exchange = Exchange(self, method, params, variant)
        self.pending[exchange.id] = exchange
        self.send(exchange)
        return exchange

    def receive(self, message):
        match message:
            case {"method": "notifications/progress", "params": params}:
                if exchange := self.pending.get(params["progressToken"]):
                    exchange.progress.append(params)
                    exchange.has_begun.set()
                elif params["progressToken"] not in self.cancelled:
                    self.fail(f"{self.name} sent progress for no open request", message)
            case {"method": "elicitation/create", "id": question_id}:
                self.tell({"id": question_id, "result": self.answer_to(message)})
            case {"method": "notifications/cancelled"}:  # A question whose upstream has died.
                pass
            case {"id": request_id} if exchange := self.pending.pop(request_id, None):
                _settle(exchange.answer, message)
                exchange.has_begun.set()
            case {"id": request_id} if request_id in self.cancelled:  # It crossed the cancellation.
                self.cancelled.remove(request_id)
            case _:
                self.fail(f"{self.name} answered twice, or what nobody asked", message)


class Pipes(Client, asyncio.Protocol):
    """A stdio client. Many visitors use it at once."""

    def __init__(self, name, version, fail):
        super().__init__(name, version, fail)
        self.ended = asyncio.Event()
        self._refusals = deque()
        self._rest = bytearray()

    async def attach(self, process):
        loop = asyncio.get_running_loop()
        self.reader, _ = await loop.connect_read_pipe(lambda: self, process.stdout)
        self.writer, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)

    def send(self, exchange):
        self.writer.write(exchange.body + b"\n")

    def tell(self, message):
        self.writer.write(to_json({"jsonrpc": "2.0", **message}) + b"\n")
        (told := asyncio.get_running_loop().create_future()).set_result(None)
        return told

    async def refusal_of(self, line):
        """Refusals have no id, but come in order."""
        self._refusals.append(refusal := asyncio.get_running_loop().create_future())
        self.writer.write(line + b"\n")
        return await refusal

    def data_received(self, data):
        self._rest += data
        if b"\n" in data:
            *lines, self._rest = self._rest.split(b"\n")
            for message in map(from_json, lines):
                if message.get("id", 0) is None and self._refusals:
                    _settle(self._refusals.popleft(), message)
                else:
                    self.receive(message)

    def connection_lost(self, exc):
        self.ended.set()
        for exchange in self.pending.values():
            if not exchange.answer.done():
                exchange.answer.set_exception(EOFError(f"{self.name} has ended"))


class Http(Client):
    """An HTTP client with one request at a time, and a session if its version has them."""

    def __init__(self, name, version, fail, port, principal):
        super().__init__(name, version, fail)
        self.principal = principal
        self.token = self.session = None
        self.latest = None
        """The socket of the latest request."""
        self._port = port
        self._sockets = []

    async def connect(self):
        """Have a socket ready for a request, and two for what is said during it."""
        stale = time.monotonic() - _STALE
        for socket in self._sockets:
            if socket.response.done() and socket.last_used < stale:
                socket.transport.close()
        self._sockets = [socket for socket in self._sockets if not socket.transport.is_closing()]
        while sum(socket.response.done() for socket in self._sockets) < 3:
            _, socket = await asyncio.get_running_loop().create_connection(lambda: Socket(self), LOOPBACK, self._port)
            self._sockets.append(socket)
        if not self.token:
            self.token = await self.token_of(self.principal)

    async def token_of(self, principal):
        form = urlencode({"grant_type": "client_credentials", "client_id": principal, "client_secret": SECRET})
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Authorization": None}
        return (await self.http("POST", form.encode(), headers, "/oauth/token").response)["access_token"]

    @property
    def reader(self):
        return self.latest.transport

    def send(self, exchange):
        headers = {"Mcp-Server-Variant": exchange.variant}
        if self.version == MODERN:
            name = exchange.params.get("name") or exchange.params.get("taskId")
            headers |= {"Mcp-Method": exchange.method, "Mcp-Name": name}
        self.latest = self.http("POST", exchange.body, headers)
        self.latest.exchange = exchange

    def tell(self, message):
        return self.http("POST", to_json({"jsonrpc": "2.0", **message})).response

    async def refusal_of(self, body):
        return await self.http("POST", body).response

    def http(self, verb, body=b"", headers=None, path="/mcp"):
        socket = next(
            socket for socket in self._sockets if socket.response.done() and not socket.transport.is_closing()
        )
        usual = {
            "Host": f"{LOOPBACK}:{self._port}",
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Content-Length": str(len(body)),
            "Mcp-Protocol-Version": self.version,
            "Mcp-Session-Id": self.session,
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in (usual | (headers or {})).items() if value)
        socket.request(f"{verb} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)
        return socket

    def close(self):
        for socket in self._sockets:
            socket.transport.abort()


class Socket(asyncio.Protocol):
    """The `on_` methods are the parser's callbacks."""

    def __init__(self, client):
        self._client = client
        self._parser = HttpResponseParser(self)
        self.exchange = None
        self.response = asyncio.get_running_loop().create_future()
        self.response.set_result(None)

    def connection_made(self, transport):
        self.transport, self.last_used = transport, time.monotonic()

    def request(self, data):
        self.response = asyncio.get_running_loop().create_future()
        self.exchange, self._body, self._is_stream = None, bytearray(), False
        self.transport.write(data)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_headers_complete(self):
        self.status = self._parser.get_status_code()

    def on_header(self, name, value):
        if name == b"mcp-session-id":
            self._client.session = value.decode()
        self._is_stream |= value == b"text/event-stream"

    def on_body(self, chunk):
        self._body += chunk
        if self._is_stream and b"\n" in chunk:
            *lines, self._body = self._body.split(b"\n")
            for line in lines:
                if line.startswith(b"data: "):
                    self._client.receive(from_json(line[6:]))

    def on_message_complete(self):
        message = from_json(self._body) if self._body and not self._is_stream else None
        if self.exchange and message:
            self._client.receive(message)
        self.last_used = time.monotonic()
        _settle(self.response, message)

    def connection_lost(self, exc):
        if self.exchange and self.exchange.id in self._client.pending:
            self._client.fail(f"{self._client.name} hung up on a request", self.exchange.body)
