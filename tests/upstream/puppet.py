"""An upstream of one era that does what each request tells it to, and keeps a journal of all that it receives.

`python puppet.py old|new FOLDER` serves stdio, and `web.py` serves it over HTTP. It uses no SDK, so that it can send
anything and starts at once. A request's `steps`, among its params or its arguments, name methods of `Performance`.
"""

import itertools
import json
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

META = "io.modelcontextprotocol/"
INFO = {"name": "puppet", "version": "7", "x-info": 1}
INSTRUCTIONS = "Pull the strings."
CAPABILITIES = {
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "logging": {},
    "extensions": {"org.puppet/own": {"level": 3}},
    "x-capability": {"on": True},
}
OLD_TASKS = {"cancel": {}, "requests": {"tools": {"call": {}}}}
OBJECT = {"type": "object"}
REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
CACHE = {"ttlMs": 5000, "cacheScope": "public"}
_numbers = itertools.count(1)


class AnswerError(Exception):
    """Ends a request with this `result` or `error`, or with no answer at all."""


class Puppet:
    """One process, or one HTTP session."""

    def __init__(self, era, folder, name):
        self.is_new = era == "new"
        self.folder = Path(folder)
        self.name = name
        self.capabilities = {}
        self._standalone = None
        self._attached = threading.Event()
        self.answers = {}
        self.listeners = {}
        self.tasks = {}

    def attach(self, send):
        self._standalone = send
        self._attached.set()

    def send_unbidden(self, message):
        """Outside the stream of any request."""
        self._attached.wait()
        self._standalone(message)

    def note(self, message, headers=None):
        with (self.folder / "journal").open("ab", buffering=0) as journal:
            journal.write(json.dumps({"by": self.name, "headers": headers, **message}).encode() + b"\n")

    def handle(self, message, send):
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            self.answers.get(message["id"], queue.Queue()).put(message)
        elif method == "notifications/cancelled":
            self.listeners.pop(params["requestId"], None)
        elif "id" in message:
            try:
                reply = {"result": self._result(message["id"], method, params, send)}
            except AnswerError as ending:
                reply = ending.args[0]
            if reply and "result" in reply and self.is_new:
                reply["result"] = {"resultType": "complete"} | reply["result"]
            if reply:
                send({"id": message["id"], **reply})

    def asks_for_roots_after(self, message):
        """As the official servers do."""
        is_cue = message.get("method") in ("notifications/initialized", "notifications/roots/list_changed")
        if is_cue and self.capabilities.get("roots", {}).get("x-eager"):
            self.send_unbidden({"id": f"roots-{next(_numbers)}", "method": "roots/list"})

    def _result(self, request_id, method, params, send):
        if self.is_new != (f"{META}protocolVersion" in params.get("_meta", {})):
            raise AnswerError({"error": {"code": -32601, "message": "That is not my era"}})
        declared = params["_meta"][f"{META}clientCapabilities"] if self.is_new else self.capabilities
        cache = CACHE if self.is_new else {}
        greeting = {"capabilities": CAPABILITIES, "instructions": INSTRUCTIONS, "x-greeting": 1}
        performance = Performance(self, request_id, params, send)
        match method:
            case "initialize" if "unwelcome" in params["capabilities"]:
                raise AnswerError({"error": {"code": -32602, "message": "You are not welcome"}})
            case "initialize":
                self.capabilities = params["capabilities"]
                greeting["capabilities"] = CAPABILITIES | {"tasks": OLD_TASKS}
                return greeting | {"protocolVersion": params["protocolVersion"], "serverInfo": INFO}
            case "server/discover":
                return greeting | cache | {"supportedVersions": ["2026-07-28"], "_meta": {f"{META}serverInfo": INFO}}
            case "tools/list":
                return {"tools": self._tools(declared), "x-page": 1} | cache
            case "tools/call" if "task" in params:
                self.tasks[task_id := f"{self.name}-{next(_numbers)}"] = params
                return {"task": self._task(task_id)}
            case "tools/call" if params["name"] == "slow":
                raise AnswerError({"error": {"code": -32601, "message": "This tool demands a task"}})
            case "tasks/get" | "tasks/cancel" if params["taskId"] in self.tasks:
                return self._task(params["taskId"])
            case "tasks/result":
                result = Performance(self, request_id, self.tasks[params["taskId"]], send).run()
                return result | {"_meta": {f"{META}related-task": {"taskId": params["taskId"]}}}
            case "tools/call" | "org.puppet/run":
                return performance.run()
            case "resources/read" if params["uri"] == "ui://view":
                return {"contents": [{"uri": "ui://view", "mimeType": "text/html", "text": "<p>"}]} | cache
            case "resources/read":
                code = -32602 if self.is_new else -32002
                raise AnswerError({"error": {"code": code, "message": "Not found", "data": {"uri": params["uri"]}}})
            case "subscriptions/listen":
                self.listeners[request_id] = params["notifications"], send
                accepted = {"notifications": params["notifications"], "_meta": {f"{META}subscriptionId": request_id}}
                send({"method": "notifications/subscriptions/acknowledged", "params": accepted})
                raise AnswerError(None)
            case "resources/subscribe" if params["uri"].startswith("steps:"):
                steps = json.loads(params["uri"].removeprefix("steps:"))
                return Performance(self, request_id, {"steps": steps}, send).run()
            case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" if not self.is_new:
                return {}
        raise AnswerError({"error": {"code": -32601, "message": f"No {method} here"}})

    def _tools(self, declared):
        tools = [{"name": "run", "inputSchema": REGION, "x-tool": 1, "_meta": {"ui": {"resourceUri": "ui://view"}}}]
        if self.is_new:
            tools.append({"name": "count", "inputSchema": OBJECT, "outputSchema": {"type": "integer"}})
        else:
            tools.append({"name": "slow", "inputSchema": OBJECT, "execution": {"taskSupport": "required"}})
        offered = [*declared, *declared.get("extensions", ())]
        return tools + [{"name": f"for-{name.rpartition('/')[2]}", "inputSchema": OBJECT} for name in offered]

    def _task(self, task_id):
        status = "completed" if (self.folder / task_id).exists() else "working"
        moment = "2026-01-01T00:00:00Z"
        return {"taskId": task_id, "status": status, "createdAt": moment, "lastUpdatedAt": moment, "ttl": None}


class Performance:
    """One request's steps. Unless they end it otherwise, its result tells what was seen."""

    def __init__(self, puppet, request_id, params, send):
        self.puppet, self.id, self.params, self.send = puppet, request_id, params, send
        self.meta = params.get("_meta", {})
        self.seen = {"by": puppet.name, "params": params, "answers": []}
        self.done = 0
        if state := params.get("requestState"):
            asked_by, self.done, answers = json.loads(state)
            if asked_by != puppet.name:  # As with a key that each process makes for itself.
                raise AnswerError({"error": {"code": -32602, "message": "That state is not mine"}})
            self.seen["answers"] = [*answers, params["inputResponses"]["question"]]

    def run(self):
        for name, *arguments in self.params.get("arguments", self.params).get("steps", [])[self.done :]:
            self.done += 1
            getattr(self, name)(*arguments)
        return {"content": [], "structuredContent": self.seen}

    def reply(self, fields):
        raise AnswerError(fields)

    def notify(self, method, params):
        self.send({"method": method, "params": params})

    def progress(self, message, times=1, padding=0):
        for number in range(times):
            params = {"progressToken": self.meta["progressToken"], "progress": number, "message": message}
            self.notify("notifications/progress", params | {"x-padding": " " * padding})

    def log(self, level, data):
        levels = ["debug", "info", "warning", "error"]
        wanted = self.meta.get(f"{META}logLevel")
        if not self.puppet.is_new or (wanted and levels.index(level) >= levels.index(wanted)):
            self.notify("notifications/message", {"level": level, "data": data})

    def ask(self, method, params):
        if self.puppet.is_new:
            state = json.dumps([self.puppet.name, self.done, self.seen["answers"]])
            asked = {"inputRequests": {"question": {"method": method, "params": params}}, "requestState": state}
            self.reply({"result": {"resultType": "input_required", **asked}})
        self.puppet.answers[question_id := f"question-{next(_numbers)}"] = answers = queue.Queue()
        self.send({"id": question_id, "method": method, "params": params})
        answer = answers.get()
        self.seen["answers"].append(answer.get("result", answer.get("error")))

    def unbidden(self, message):
        self.puppet.send_unbidden(message)

    def change(self, uri=None):
        """Of a resource, or else of the list of tools."""
        method = "notifications/resources/updated" if uri else "notifications/tools/list_changed"
        params = {"uri": uri} if uri else {}
        if not self.puppet.is_new:
            self.unbidden({"method": method, "params": params})
        for subscription, (wanted, send) in list(self.puppet.listeners.items()):
            if uri in wanted.get("resourceSubscriptions", ()) if uri else wanted.get("toolsListChanged"):
                with suppress(OSError):
                    send({"method": method, "params": params | {"_meta": {f"{META}subscriptionId": subscription}}})

    def start_task(self):
        self.puppet.tasks[task_id := f"{self.puppet.name}-{next(_numbers)}"] = self.params
        self.reply({"result": {"resultType": "task", **self.puppet._task(task_id)}})

    def later(self, *steps):
        """Take these without holding up the answer."""
        sequel = Performance(self.puppet, self.id, {"steps": steps}, self.puppet.send_unbidden)
        threading.Thread(target=sequel.run, daemon=True).start()

    def mark(self, name):
        (self.puppet.folder / name).touch()

    def wait(self, name):
        while not (self.puppet.folder / name).exists() and self.puppet.folder.exists():
            time.sleep(0.01)

    def text(self, size):
        self.reply({"result": {"content": [{"type": "text", "text": "x" * size}]}})

    def print(self, line):
        os.write(1, line.replace("ID", json.dumps(self.id)).encode() + b"\n")

    def environment(self):
        self.seen |= {"environment": dict(os.environ), "cwd": str(Path.cwd()), "prefix": sys.prefix}

    def be_stubborn(self):
        """Outlive stdin, with two children that ignore SIGTERM. One leaves the process group."""
        import subprocess  # Hundreds of puppets start, and few need it.

        command = ["sh", "-c", "trap '' TERM; exec sleep 120"]
        children = [subprocess.Popen(command, start_new_session=leaves) for leaves in (False, True)]
        self.seen["children"] = [child.pid for child in children]
        threading.Thread(target=time.sleep, args=(120,), daemon=False).start()

    def die(self, last_words):
        print(last_words, file=sys.stderr, flush=True)
        os._exit(3)


def encode(message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def on_stdio(era, folder):
    puppet, writing = Puppet(era, folder, os.getpid()), threading.Lock()

    def send(message):
        with writing, open(1, "wb", closefd=False) as output:
            output.write(encode(message) + b"\n")

    puppet.attach(send)
    for line in sys.stdin.buffer:
        puppet.note(message := json.loads(line))
        puppet.asks_for_roots_after(message)
        threading.Thread(target=puppet.handle, args=(message, send), daemon=True).start()


if __name__ == "__main__":
    on_stdio(*sys.argv[1:3])
