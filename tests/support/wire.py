"""Raw JSON-RPC clients, which send what the SDK's client would not, and show exactly what comes back.

`mode` is "auto" for 2026-07-28 or "legacy" for 2025-11-25. Neither client sends anything until asked: see `open`.
"""

import http.client
import itertools
import json
import queue
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.processes import environment

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
TIMEOUT = 60
_INFO = {"name": "wire", "version": "1"}


class _Client:
    def __init__(self, mode, capabilities):
        self.is_modern = mode != "legacy"
        self.capabilities = capabilities or {}
        self.others = []
        """What arrived while `reply_to` waited for something else."""
        self._ids = itertools.count(1)
        self._inbox = queue.Queue()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def open(self):
        """Shake hands, or discover, and return the server's result."""
        if self.is_modern:
            return self.result("server/discover")
        params = {"protocolVersion": LEGACY, "capabilities": self.capabilities, "clientInfo": _INFO}
        result = self.result("initialize", params)
        self.notify("notifications/initialized")
        return result

    def message(self, method, params=None):
        """A request with a new id, and with the `_meta` that this era needs."""
        params = dict(params or {})
        if self.is_modern:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientInfo": _INFO,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
                **params.get("_meta", {}),
            }
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def start(self, method, params=None):
        """Send a request without waiting, and return its id."""
        self.send(message := self.message(method, params))
        return message["id"]

    def request(self, method, params=None):
        """The whole reply, with its `result` or `error`."""
        return self.reply_to(self.start(method, params))

    def result(self, method, params=None):
        reply = self.request(method, params)
        assert "result" in reply, reply
        return reply["result"]

    def notify(self, method, params=None):
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def reply_to(self, request_id):
        def is_it(message):
            return "method" not in message and message.get("id") == request_id

        while not any(map(is_it, self.others)):
            self.others.append(self.receive())
        self.others.remove(reply := next(filter(is_it, self.others)))
        return reply

    def receive(self, timeout=TIMEOUT):
        """The next message. Raises TimeoutError, EOFError, or ValueError for what is not JSON."""
        try:
            data = self._inbox.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError(f"No message within {timeout} s. {self._diagnosis()}") from None
        if data is None:
            self._inbox.put(None)
            raise EOFError(f"The server's output ended. {self._diagnosis()}")
        return json.loads(data)

    def _diagnosis(self):
        return f"Unclaimed messages: {self.others}"


class StdioClient(_Client):
    """Starts `argv`. `env` adds to this process's own."""

    def __init__(self, argv, mode="auto", *, capabilities=None, env=None, cwd=None):
        super().__init__(mode, capabilities)
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._final_log = None
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        self.process = subprocess.Popen([str(word) for word in argv], env=environment(env), cwd=cwd, **pipes)
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message):
        """Send a message, or bytes exactly as they are."""
        self.process.stdin.write(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def stderr(self):
        if self._log.closed:
            return self._final_log
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def close(self, timeout=TIMEOUT):
        """Close stdin and return the exit status. What the process wrote can still be received."""
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            return self.process.wait(timeout)
        finally:
            self.process.kill()
            self._final_log = self.stderr()
            self._log.close()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self._inbox.put(line)
        self._inbox.put(None)

    def _diagnosis(self):
        return f"{super()._diagnosis()}\nstderr:\n{self.stderr()}"


class HttpClient(_Client):
    """Each message gets a connection of its own. What comes back on any of them goes to `receive`."""

    def __init__(self, url, mode="auto", *, capabilities=None, headers=None):
        super().__init__(mode, capabilities)
        self.url = urlsplit(url)
        self.session_id = None
        self.headers = headers or {}
        self._calls = []

    def send(self, message, headers=None):
        """POST a message, or bytes exactly as they are. Waits for the status, unless it is a request."""
        body, routing = message, {}
        if not isinstance(message, bytes):
            body, params = json.dumps(message).encode(), message.get("params", {})
            if self.is_modern:
                routing = {"Mcp-Method": message.get("method"), "Mcp-Name": params.get("name") or params.get("uri")}
        call = self.http("POST", body, routing | (headers or {}))
        if isinstance(message, bytes) or not {"id", "method"} <= message.keys():
            call.wait()
        return call

    def http(self, verb, body=None, headers=None, path=None):
        """Any HTTP request, such as GET or DELETE. A header whose value is None is left out."""
        usual = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": MODERN if self.is_modern else LEGACY,
            "Mcp-Session-Id": self.session_id,
        }
        merged = {name: value for name, value in (usual | self.headers | (headers or {})).items() if value is not None}
        connection = http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=TIMEOUT)
        connection.request(verb, path or self.url.path, body, merged)
        self._calls.append(call := HttpCall(self, connection))
        return call

    def close(self):
        for call in self._calls:
            call.hang_up()


class HttpCall:
    """One HTTP response, read in the background. `status` and `headers` wait for its start, `body` for its end."""

    def __init__(self, client, connection):
        self._socket = connection.sock
        self._started = threading.Event()
        self._response = None
        self._lines = []
        self._reader = threading.Thread(target=self._read, args=(client, connection), daemon=True)
        self._reader.start()

    def wait(self):
        self._started.wait(TIMEOUT)
        assert self._response, "No HTTP response came"
        return self._response

    @property
    def status(self):
        return self.wait().status

    @property
    def headers(self):
        return self.wait().headers

    @property
    def body(self):
        self._reader.join(TIMEOUT)
        assert not self._reader.is_alive(), "The response did not end"
        return b"".join(self._lines)

    def hang_up(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _read(self, client, connection):
        try:
            with suppress(OSError, http.client.HTTPException), connection.getresponse() as response:
                client.session_id = client.session_id or response.headers["Mcp-Session-Id"]
                self._response = response
                self._started.set()
                kind = response.headers.get_content_type()
                for line in response:
                    self._lines.append(line)
                    if kind == "application/json" or (kind == "text/event-stream" and line.startswith(b"data: {")):
                        client._inbox.put(line.removeprefix(b"data: "))
        finally:
            self._started.set()
            connection.close()
