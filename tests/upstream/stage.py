"""Putting the puppet behind a host, and talking to it as a client of either era."""

import json
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mcp_ext_core import Host, Upstream
from tests.support.hosts import listening, wait_until
from tests.support.processes import MCP_EXT
from tests.support.wire import HttpClient, StdioClient
from tests.upstream.puppet import META

ASKABLE = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}


class Stage:
    """The folder that a test shares with its puppets."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "journal").touch()

    def command(self, era):
        return [sys.executable, "-S", str(Path(__file__).with_name("puppet.py")), era, str(self.folder)]

    def serving(self, era, **options):
        return serving(Upstream(command=self.command(era), **options))

    def journal(self, method=None):
        *lines, _unfinished = (self.folder / "journal").read_text().split("\n")
        return [entry for entry in map(json.loads, lines) if method in (None, entry.get("method"))]

    def heard(self, method, **params):
        """Wait until a puppet has received such a message, and return the first."""

        def matches():
            return [entry for entry in self.journal(method) if params.items() <= entry.get("params", {}).items()]

        wait_until(matches)
        return matches()[0]

    def gate(self):
        return Gate(self.folder)

    def processes(self):
        """The puppets that have received anything, and are still running."""
        return {pid for pid in {entry["by"] for entry in self.journal()} if is_running(pid)}


class Gate:
    """Where a puppet's call stops until the test lets it go on."""

    def __init__(self, folder):
        self._reached, self._opened = (folder / uuid.uuid4().hex for _ in range(2))
        self.steps = [["mark", self._reached.name], ["wait", self._opened.name]]

    def is_reached(self):
        return self._reached.exists()

    def wait(self):
        wait_until(self.is_reached)

    def open(self):
        self._opened.touch()


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def serving(target, config=None):
    return listening(Host(target, config=config).asgi())


@contextmanager
def over_http(url, mode, **options):
    with HttpClient(url, mode, **options) as client:
        client.greeting = client.open()
        if not client.is_modern:
            client.standalone = client.http("GET")
            client.standalone.wait()
        yield client


@contextmanager
def over_stdio(target, mode, *flags, **options):
    words = [target] if isinstance(target, str) else ["--", *target]
    with StdioClient([*MCP_EXT, "serve", *flags, *words], mode, **options) as client:
        client.greeting = client.open()
        yield client


def call(*steps, name="run", meta=None, **arguments):
    """The method and params that make the puppet take these steps."""
    return "tools/call", {"name": name, "arguments": {"steps": steps, **arguments}, "_meta": meta or {}}


def seen(client, *steps, **options):
    """What the puppet saw of a call."""
    return client.result(*call(*steps, **options))["structuredContent"]


def elicit(text):
    return ["ask", "elicitation/create", {"message": text, "requestedSchema": {"type": "object", "properties": {}}}]


def accept(question):
    return {"action": "accept", "content": {"to": question["params"]["message"]}}


def converse(client, method, params, answer=accept, started=None):
    """Answer each question of a request as the client's era wants it. Returns the last reply, and the questions."""
    questions, request_id = [], started or client.start(method, params)
    while True:
        message = take(client, lambda m, awaited=request_id: "id" in m and ("method" in m or m["id"] == awaited))
        result = message.get("result", {})
        if "method" in message:
            assert not client.is_modern, message
            questions.append(question := {"method": message["method"], "params": message.get("params", {})})
            client.send({"jsonrpc": "2.0", "id": message["id"], "result": answer(question)})
        elif result.get("resultType") == "input_required":
            assert client.is_modern, message
            questions += result["inputRequests"].values()
            retry = {"inputResponses": {key: answer(question) for key, question in result["inputRequests"].items()}}
            retry |= {"requestState": result["requestState"]} if "requestState" in result else {}
            request_id = client.start(method, params | retry)
        else:
            return message, questions


def take(client, wanted):
    """Wait for a message, given its method or a test of it."""
    is_it = wanted if callable(wanted) else lambda message: message.get("method") == wanted
    while not any(map(is_it, client.others)):
        client.others.append(client.receive())
    client.others.remove(message := next(filter(is_it, client.others)))
    return message


def notified(client, method):
    """The params of such notifications as have come so far."""
    return [message["params"] for message in client.others if message.get("method") == method]


def want_logs(client, level):
    """Set the level as the client's era does. Returns the `_meta` for its calls."""
    if client.is_modern:
        return {f"{META}logLevel": level}
    client.result("logging/setLevel", {"level": level})
    return {}


def subscribe(client, uri):
    """Ask to hear of that resource and of the list of tools. Returns a function that ends it."""
    if not client.is_modern:
        client.result("resources/subscribe", {"uri": uri})
        return lambda: client.result("resources/unsubscribe", {"uri": uri})
    wanted = {"toolsListChanged": True, "resourceSubscriptions": [uri]}
    request_id, cancel = start(client, "subscriptions/listen", {"notifications": wanted})
    accepted = take(client, "notifications/subscriptions/acknowledged")["params"]
    assert accepted == {"notifications": wanted, "_meta": {f"{META}subscriptionId": request_id}}
    return cancel


def start(client, method, params):
    """Send a request. Returns its id, and a function that cancels it."""
    response = client.send(message := client.message(method, params))
    if client.is_modern and isinstance(client, HttpClient):
        return message["id"], response.hang_up
    return message["id"], lambda: client.notify("notifications/cancelled", {"requestId": message["id"]})
