"""A stdio server that costs next to nothing: `upstream.py LEDGER VERSION...`. All tools obey the same arguments.

    tag       The text of the result, and a line in LEDGER for each time that the call is run
    size      How much padding the result and each progress message get
    progress  How many notifications come first
    asks      How many questions are put to the client. Each answer must be the tag
    seconds   How long the result takes
    holds     Never answer. If the call is not cancelled either, LEDGER says so in the end
    fails     Answer with the error 4711
    babbles   How many MiB come first, on one line

It imports little, so that a successor starts quickly.
"""

import heapq
import json
import os
import select
import sys
import time

LEGACY, MODERN = "2025-11-25", "2026-07-28"
TOOLS = ("call", "plain", "job", "repeatable")
INFO = {"name": "upstream", "version": "1"}
FRESH = {"ttlMs": 0, "cacheScope": "private"}
PLACE = f"command/{os.urandom(8).hex()}"
"""Tells this process from all others, in the ledger."""


class Server:
    def __init__(self, ledger, versions):
        self.ledger, self.versions = ledger, versions
        self.running = {}
        self.timers = []
        self.output = []

    def send(self, **message):
        self.output.append(json.dumps({"jsonrpc": "2.0", **message}) + "\n")

    def answer(self, request, result, **modern_fields):
        self.running.pop(request["id"], None)
        modern_fields = {"resultType": "complete", **modern_fields} if is_modern(request) else {}
        self.send(id=request["id"], result=result | modern_fields)

    def receive(self, message):
        match message:
            case {"method": "tools/call" | "com.example/call"}:
                self.call(message)
            case {"method": "tools/list"}:
                tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
                self.answer(message, {"tools": tools}, **FRESH)
            case {"method": "initialize"} if LEGACY in self.versions:
                self.answer(message, {"protocolVersion": LEGACY, "capabilities": {"tools": {}}, "serverInfo": INFO})
            case {"method": "server/discover"} if MODERN in self.versions:
                meta = {"io.modelcontextprotocol/serverInfo": INFO}
                found = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}, "_meta": meta}
                self.answer(message, found, **FRESH)
            case {"method": "notifications/cancelled"}:
                self.running.pop(message["params"]["requestId"], None)
            case {"method": _, "id": request_id}:
                self.send(id=request_id, error={"code": -32601, "message": "Method not found"})
            case {"id": question_id} if request := self.running.get(int(question_id)):
                self.hear(request, message.get("result", {}))

    def call(self, request):
        params = request["params"]
        self.running[request["id"]] = request
        request["asked"] = int(params.get("requestState", 0))
        if request["asked"]:
            return self.hear(request, params["inputResponses"]["word"])
        arguments = params["arguments"]
        self.ledger.write(f"{params['name']} {arguments['tag']} {PLACE}\n")
        if mebibytes := arguments.get("babbles"):
            sys.stdout.buffer.writelines([b"." * 2**20] * mebibytes + [b"\n"])
        for step in range(arguments.get("progress", 0)):
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
            self.send(method="notifications/progress", params=progress | {"message": padded(arguments)})
        return self.go_on(request)

    def hear(self, request, answer):
        if answer.get("content") == {"word": request["params"]["arguments"]["tag"]}:
            return self.go_on(request)
        return self.answer(request, {"content": [{"type": "text", "text": f"Heard {answer}"}], "isError": True})

    def go_on(self, request):
        arguments = request["params"]["arguments"]
        if request["asked"] < arguments.get("asks", 0):
            self.ask(request, arguments["tag"])
        elif "seconds" in arguments:
            heapq.heappush(self.timers, (time.monotonic() + arguments["seconds"], request["id"]))
        elif not arguments.get("holds"):
            self.finish(request)

    def ask(self, request, tag):
        request["asked"] += 1
        question = question_about(tag)
        if is_modern(request):
            asking = {"inputRequests": {"word": question}, "requestState": str(request["asked"])}
            self.answer(request, asking, resultType="input_required")
        else:
            self.send(id=str(request["id"]), **question)

    def finish(self, request):
        arguments = request["params"]["arguments"]
        if arguments.get("fails"):
            self.send(id=self.running.pop(request["id"])["id"], error={"code": 4711, "message": arguments["tag"]})
        else:
            self.answer(request, {"content": [{"type": "text", "text": padded(arguments)}]})

    def serve(self):
        rest = bytearray()
        while True:
            wait = max(0, self.timers[0][0] - time.monotonic()) if self.timers else None
            if select.select([0], [], [], wait)[0]:
                if not (data := os.read(0, 2**20)):
                    break
                rest += data
                *lines, rest = rest.split(b"\n") if b"\n" in data else [rest]
                for line in lines:
                    self.receive(json.loads(line))
            while self.timers and self.timers[0][0] <= time.monotonic():
                if request := self.running.get(heapq.heappop(self.timers)[1]):
                    self.finish(request)
            self.ledger.flush()
            sys.stdout.buffer.write("".join(self.output).encode())
            sys.stdout.buffer.flush()
            self.output.clear()
        for request in self.running.values():
            if request["params"]["arguments"].get("holds"):
                self.ledger.write(f"uncancelled {request['params']['arguments']['tag']} {PLACE}\n")


def is_modern(request):
    return "io.modelcontextprotocol/protocolVersion" in request.get("params", {}).get("_meta", ())


def question_about(tag):
    schema = {"type": "object", "properties": {"word": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": tag, "requestedSchema": schema}}


def padded(arguments):
    return arguments["tag"] + "." * arguments.get("size", 0)


def command(ledger, *versions):
    return [sys.executable, "-I", "-S", __file__, str(ledger), *(versions or (LEGACY, MODERN))]


if __name__ == "__main__":
    with open(sys.argv[1], "a", encoding="utf-8") as file:  # noqa: PTH123
        Server(file, sys.argv[2:]).serve()
