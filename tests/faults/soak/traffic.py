"""What the clients do, well and badly."""

import asyncio
import itertools
import time
from collections import deque
from typing import NamedTuple

from tests.faults.soak.connections import Http
from tests.faults.soak.deployment import MESSAGE_SIZE, PRINCIPALS, STDIO_VERSIONS
from tests.faults.soak.judge import COMMAND, PATIENCE, PYTHON, URL
from tests.faults.upstream import MODERN, TOOLS

_VARIANTS = [COMMAND] * 6 + [PYTHON] * 3 + [URL]
"""A call to the URL costs the most by far."""
CANCELLED = -32800
MALFORMED = {
    b'{"jsonrpc": "2.0", "method": ': -32700,
    b"\xff\xfe\x00": -32700,
    b"[" * 5000: -32700,
    b'[{"jsonrpc": "2.0", "method": "ping"}]': -32600,
    b'{"jsonrpc": "1.0", "method": "ping"}': -32600,
    b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}': -32600,
    b"17": -32600,
}


class OpenTask(NamedTuple):
    id: str
    principal: str | None
    variant: str
    params: dict
    since: float
    is_unwanted: bool


class Traffic:
    def __init__(self, judge, chance):
        self.sent = 0
        self.open_tasks = deque()
        self._judge, self._chance = judge, chance
        weights = {
            self.call: 8000,
            self.call_with_progress: 400,
            self.call_that_waits: 300,
            self.call_that_fails: 200,
            self.call_that_asks: 200,
            self.list_tools: 200,
            self.call_unknown_method: 100,
            self.send_malformed: 200,
            self.cancel: 200,
            self.disconnect: 100,
            self.begin_task: 80,
            self.trespass: 40,
            self.call_that_is_large: 10,
            self.call_that_becomes_a_task: 5,
            self.send_too_much: 3,
            self.read_slowly: 2,
        }
        self._actions, self._weights = list(weights), list(itertools.accumulate(weights.values()))
        self._tags = itertools.count()

    async def act(self, client, action=None):
        action = action or self._chance.choices(self._actions, cum_weights=self._weights)[0]
        try:
            async with asyncio.timeout(PATIENCE):
                return await action(client)
        except TimeoutError:
            self._judge.fail(f"{client.name} left a request unanswered", action)
            raise

    async def call(self, client, tool="call", **arguments):
        since, exchange = time.monotonic(), await self._start_call(client, tool, arguments)
        await self._see_through(client, exchange, since)
        return exchange.params["arguments"]["tag"]

    async def call_with_progress(self, client):
        await self.call(client, progress=3)

    async def call_that_waits(self, client):
        await self.call(client, seconds=self._chance.uniform(0, 0.02))

    async def call_that_fails(self, client):
        await self.call(client, fails=True)

    async def call_that_asks(self, client):
        await self.call(client, "plain", asks=2)

    async def call_that_is_large(self, client):
        await self.call(client, size=MESSAGE_SIZE // 2)

    async def call_that_becomes_a_task(self, client):
        await self.call(client, seconds=0.6)

    async def begin_task(self, client):
        arguments = self._chance.choice([{}, {"fails": True}, {"progress": 2}, {"asks": 1}])
        await self.call(client, self._chance.choice(["job", "repeatable"]), seconds=0.05, **arguments)

    async def begin_long_task(self, client):
        return await self.call(client, self._chance.choice(["job", "repeatable"]), seconds=2)

    async def list_tools(self, client):
        if reply := await self._unless_excused(client, "tools/list"):
            names = tuple(tool["name"] for tool in reply.get("result", {}).get("tools", ()))
            self._judge.require(names == TOOLS, f"{client.name} gave a wrong list", reply)

    async def call_unknown_method(self, client):
        if reply := await self._unless_excused(client, "com.example/unknown"):
            self._judge.require(reply.get("error", {}).get("code") == -32601, f"{client.name} knows too much", reply)

    async def send_malformed(self, client):
        await self._be_refused(client, *self._chance.choice(list(MALFORMED.items())))

    async def send_too_much(self, client):
        await self._be_refused(client, b'"%b"' % (b"." * MESSAGE_SIZE), -32600)

    async def cancel(self, client):
        """Either a call that would never end, or one that is just about to."""
        arguments = {"progress": 1} | self._chance.choice([{"holds": True}, {"seconds": 0.002}])
        since, exchange = time.monotonic(), await self._start_call(client, "plain", arguments, is_cancelled=True)
        await exchange.has_begun.wait()
        if exchange.answer.done():
            return await self._see_through(client, exchange, since)
        self._judge.counts["cancellation"] += 1
        if isinstance(client, Http) and client.version == MODERN:
            return self._hang_up(client, exchange)
        await client.tell({"method": "notifications/cancelled", "params": {"requestId": exchange.id}})
        if not isinstance(client, Http):
            client.cancelled.add(client.pending.pop(exchange.id).id)
        elif (await exchange.answer).get("error", {}).get("code") != CANCELLED:
            await self._see_through(client, exchange, since)
        return None

    async def disconnect(self, client):
        """In the middle of the request, or before its answer. A stdio client can do so only once, at the end."""
        if not isinstance(client, Http):
            return
        self._judge.counts["disconnect"] += 1
        if self._chance.random() < 0.3:
            await client.connect()
            client.http("POST", b'{"jsonrpc":', {"Content-Length": "100"}).transport.close()
        else:
            tool = self._chance.choice(["plain"] * 9 + ["job"])
            self._hang_up(client, await self._start_call(client, tool, {"seconds": self._chance.uniform(0, 0.1)}))

    async def read_slowly(self, client):
        self._judge.counts["slow read"] += 1
        since, exchange = time.monotonic(), await self._start_call(client, "plain", {"progress": 400, "size": 10_000})
        (reader := client.reader).pause_reading()
        await asyncio.sleep(0.3)
        reader.resume_reading()
        await self._see_through(client, exchange, since)

    async def trespass(self, client):
        """Reach for another's task, or for this client's session with another's token, or with a forged one."""
        if client.version == MODERN and (theirs := [t for t in self.open_tasks if t.principal != client.principal]):
            self._judge.counts["task"] += 1
            method, params = self._chance.choice(["tasks/get", "tasks/cancel"]), {"taskId": theirs[-1].id}
            since, reply = time.monotonic(), await (await self._start(client, method, params)).answer
            is_hidden = "Task not found" in reply.get("error", {}).get("message", "")
            self._judge.require(is_hidden or self._judge.excuses(reply, since, ["database"]), "A task leaked", reply)
        if isinstance(client, Http):
            await client.connect()
            token = await client.token_of(
                self._chance.choice([name for name in PRINCIPALS if name != client.principal])
            )
            forged = f"{token.rpartition('.')[0]}.{client.token.rpartition('.')[2]}"
            for what, given, status in [("token", forged, 401), ("session", token, 404)][: 1 + bool(client.session)]:
                self._judge.counts[what] += 1
                await client.connect()
                reply = await (socket := client.http("DELETE", headers={"Authorization": f"Bearer {given}"})).response
                self._judge.require(socket.status == status, f"A wrong {what} was not refused", (socket.status, reply))

    async def follow_task(self, client, task):
        asked, reply = time.monotonic(), await (await self._start(client, "tasks/get", {"taskId": task.id})).answer
        match reply.get("result"):
            case None if self._judge.excuses(reply, asked, ["database"]):
                self.open_tasks.append(task)
            case None:
                self._judge.fail("A task was lost", reply)
            case {"status": "working" | "input_required"} as found:
                client.askable.add(task.params["arguments"]["tag"])
                await self._signal(client, found, task.is_unwanted)
                self.open_tasks.append(task)
            case {"status": status} as found:
                self._judge.counts[status] += 1
                needs = [task.variant] + ([] if task.params["name"] == "repeatable" else ["database", "worker"])
                if not ((status == "cancelled" and task.is_unwanted) or self._judge.excuses(found, task.since, needs)):
                    self._judge.check_outcome(f"A task of {task.params['name']}", task.params["arguments"], found)

    async def _signal(self, client, task, cancels):
        """Cancel it, or answer its questions."""
        params = {"taskId": task["taskId"]}
        if cancels or "inputRequests" in task:
            params |= {} if cancels else {"inputResponses": _answers(client, task)}
            method, since = "tasks/cancel" if cancels else "tasks/update", time.monotonic()
            reply = await (await self._start(client, method, params)).answer
            is_right = "result" in reply or self._judge.excuses(reply, since, ["database"])
            self._judge.require(is_right, f"{method} failed", reply)

    async def _unless_excused(self, client, method):
        since, variant = time.monotonic(), self._chance.choice(_VARIANTS)
        reply = await (await self._start(client, method, {}, variant)).answer
        return None if self._judge.excuses(reply, since, [variant], client.name) else reply

    async def _start(self, client, method, params, variant=None):
        await client.connect()
        self.sent += 1
        self._judge.counts[type(client).__name__] += 1
        return client.start(method, params, variant)

    def _start_call(self, client, tool, arguments, *, is_cancelled=False):
        variant = self._chance.choice(_VARIANTS)
        self._judge.counts[variant] += 1
        # An older upstream's questions come as rounds of any tool call, and one that never ends cannot be seen through.
        avoids_rounds = is_cancelled and variant == COMMAND and STDIO_VERSIONS.get(client.name) == MODERN
        params = {"name": tool, "arguments": {"tag": f"{client.principal}/{variant}/é{next(self._tags)}", **arguments}}
        if "asks" in arguments:
            client.askable.add(params["arguments"]["tag"])
        return self._start(client, "com.example/call" if avoids_rounds else "tools/call", params, variant)

    async def _see_through(self, client, exchange, since):
        """An older upstream's question may come back as a round of any call of this client."""
        params, reply, progress = exchange.params, await exchange.answer, exchange.progress
        while (result := reply.get("result", {})).get("resultType") == "input_required":
            again = params | {"requestState": result["requestState"], "inputResponses": _answers(client, result)}
            exchange = await self._start(client, "tools/call", again, exchange.variant)
            reply, progress = await exchange.answer, progress + exchange.progress
        needs = [exchange.variant] + (["database"] if params["name"] in ("job", "repeatable") else [])
        if result.get("resultType") == "task" and client.version == MODERN:
            is_unwanted = self._chance.random() < 0.05
            task = OpenTask(result["taskId"], client.principal, exchange.variant, params, since, is_unwanted)
            self.open_tasks.append(task)
        elif not self._judge.excuses(reply, since, needs, client.name):
            self._judge.check_outcome(client.name, params["arguments"], reply)
            self._judge.check_progress(client.name, params["arguments"], progress)

    async def _be_refused(self, client, data, code):
        await client.connect()
        self._judge.counts["malformed"] += 1
        reply = await client.refusal_of(data)
        self._judge.require(reply["error"]["code"] == code, f"{client.name} gave a wrong refusal", (data[:50], reply))

    def _hang_up(self, client, exchange):
        del client.pending[exchange.id]
        client.latest.transport.close()


def _answers(client, asking):
    return {key: client.answer_to(question) for key, question in asking["inputRequests"].items()}
