"""The puppet over Streamable HTTP, from threads of the test's own process."""

import gzip
import json
import socket
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import LOOPBACK
from tests.upstream.puppet import Puppet, encode


class Site(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, era, folder, tls):
        super().__init__((LOOPBACK, 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.era, self.folder = era, folder
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.server_port}/mcp"
        self.sessionless = Puppet(era, folder, "web")
        self.sessions = {}
        self.keeps_sessions = True
        self.loses_answers = False
        self.lost_session_status = 404
        self.next_responses = []
        """A status, a body and whether to compress it, or None to hang up, for each of the next calls."""


@contextmanager
def on_http(era, folder, tls=None):
    with Site(era, folder, tls) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        site, message = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if message.get("method") == "tools/call" and site.next_responses:
            return (response := site.next_responses.pop(0)) and self._respond(*response)
        if "result" in message and site.loses_answers:
            return None
        session_id = self.headers["Mcp-Session-Id"]
        if not site.keeps_sessions:
            site.sessions.clear()
        if site.era == "old" and message.get("method") == "initialize":
            session_id = uuid.uuid4().hex
            site.sessions[session_id] = Puppet(site.era, site.folder, session_id)
        if (puppet := site.sessions.get(session_id) if session_id else site.sessionless) is None:
            error = {"id": None, "error": {"code": -32000, "message": "No valid session ID"}}
            return self._respond(site.lost_session_status, error)
        puppet.note(message | {"path": self.path}, {name.lower(): value for name, value in self.headers.items()})
        if not {"id", "method"} <= message.keys():
            puppet.handle(message, None)
            return self._respond(202)
        self._start_stream(session_id)
        finished = threading.Event()
        if puppet.is_new:
            threading.Thread(target=self._watch, args=(puppet, message["id"], finished), daemon=True).start()
        with suppress(OSError):
            puppet.handle(message, self._send_event)
        if message["method"] != "subscriptions/listen":
            finished.set()
        return finished.wait()

    def do_GET(self):
        if (puppet := self.server.sessions.get(self.headers["Mcp-Session-Id"])) is None:
            return self._respond(404)
        self._start_stream(None)
        puppet.attach(self._send_event)
        return self._wait_for_hang_up()

    def do_DELETE(self):
        self.server.sessions.pop(self.headers["Mcp-Session-Id"], None)
        self._respond(200)

    def _watch(self, puppet, request_id, finished):
        """In the new era, hanging up is how a client cancels."""
        self._wait_for_hang_up()
        if not finished.is_set():
            with suppress(OSError):
                puppet.note(message := {"method": "notifications/cancelled", "params": {"requestId": request_id}})
                puppet.handle(message, None)
            finished.set()

    def _wait_for_hang_up(self):
        with suppress(OSError):
            self.connection.recv(1, socket.MSG_PEEK)

    def _respond(self, status, message=None, is_compressed=False):
        body = encode(message) if message else b""
        self.send_response(status)
        if is_compressed:
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", "application/json" if message else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)

    def _start_stream(self, session_id):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        if session_id:
            self.send_header("Mcp-Session-Id", session_id)
        self.end_headers()

    def _send_event(self, message):
        self.connection.sendall(b"data: %b\n\n" % encode(message))

    def log_message(self, *arguments):
        pass
