"""A soak from start to end: rounds of traffic with one fault of each kind, and then what must hold at rest."""

import asyncio
import itertools
import random
import time
from functools import partial

from tests.faults.soak import report
from tests.faults.soak.connections import Http, Pipes
from tests.faults.soak.deployment import HTTP, PRINCIPALS, REMOTE, STDIO_VERSIONS, VICTIM, WORKER
from tests.faults.soak.judge import COMMAND, PATIENCE
from tests.faults.soak.traffic import Traffic
from tests.faults.upstream import LEGACY, MODERN

VISITORS = 12
"""For each transport and era."""
_VISIT = 2000
_RUN_UP = 150
"""However short the round, this many requests go at full speed before each fault, and after its start."""
_GROWTH_MEGABYTES = 10
_KEPT_DESCRIPTORS = 8
"""For pooled connections to PostgreSQL."""
_PIPES = 4
"""For each child."""
_CHILDREN_AT_REST = {MODERN: 1, LEGACY: 1, None: 0}
"""By the stdio client's version. Its host keeps a command for it."""


class Soak:
    def __init__(self, deployment, judge, seed):
        self._deployment, self._judge = deployment, judge
        self._chance = random.Random(seed)
        self.traffic = Traffic(judge, self._chance)
        self._pipes = [Pipes(name, version, judge.fail) for name, version in STDIO_VERSIONS.items()]
        self._is_busy = False
        self._enough = 0

    async def run(self, requests, rounds):
        """Returns the table of the processes."""
        at_start = await self._open()
        usages = {}
        for number in range(1, rounds + 1):
            await self._round(requests * number // rounds)
            usages[self.traffic.sent] = usage = self._deployment.usage()
            columns = "   ".join("{:5.1f} MB {:3} {:2}".format(*held) for held in usage.values())
            print(f"{self.traffic.sent:9,}   {columns}", flush=True)
        await self._finish_tasks()
        await self._check_flat(at_start, [*usages.values()])
        at_rest = self._deployment.usage()
        await self._close()
        return report.processes(at_start, usages, at_rest)

    async def _open(self):
        await self._deployment.start(REMOTE)
        await asyncio.gather(*map(self._deployment.start, (HTTP, *STDIO_VERSIONS, WORKER, VICTIM)))
        for client in self._pipes:
            await client.attach(self._deployment.processes[client.name])
            self._judge.require("result" in (reply := await client.open()), f"{client.name} did not start", reply)
        usage = self._deployment.usage()
        print("Requests, then the memory, descriptors and children of:", "; ".join(usage))
        return usage

    def _http(self, version, principal=None):
        principal = principal or self._chance.choice(PRINCIPALS)
        return Http(HTTP, version, self._judge.fail, self._deployment.port, principal)

    async def _round(self, until):
        self._is_busy = True
        async with asyncio.TaskGroup() as group:
            visits = [group.create_task(self._visit(client, itertools.count())) for client in self._pipes * VISITORS]
            visits += [group.create_task(self._visit_http(version)) for version in (LEGACY, MODERN) * VISITORS]
            for _ in range(3):  # To the last visit's end: an older upstream may put a call's question through a task.
                group.create_task(self._follow_tasks(lambda: not all(visit.done() for visit in visits)))
            await self._inject_faults(until)
            self._is_busy = False

    async def _inject_faults(self, until):
        """At even steps of the round, which goes on until all are over."""
        deployment, first = self._deployment, self.traffic.sent
        faults = [partial(deployment.kill_commands, name) for name in (HTTP, *STDIO_VERSIONS, WORKER)]
        faults += [deployment.kill_remote, self._kill_worker_at_work, deployment.crash_database]
        self._chance.shuffle(faults)
        for step, fault in enumerate([*faults, None], 1):
            due = max(first + (until - first) * step // (len(faults) + 1), self.traffic.sent + _RUN_UP)
            self._enough = max(until, due + _RUN_UP)
            while self.traffic.sent < due:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            if fault:
                await fault()

    async def _kill_worker_at_work(self):
        """Begin more long tasks than the others can run, until it has taken one."""
        client, tags = self._http(MODERN), set()
        async with asyncio.timeout(PATIENCE):
            while tags.isdisjoint(self._deployment.ledger(VICTIM).split()):
                tags.add(await self.traffic.begin_long_task(client))
                await asyncio.sleep(0.1)
        client.close()
        await self._deployment.kill_worker()

    async def _visit(self, client, steps):
        for _ in steps:
            if not self._is_busy:
                return
            await self.traffic.act(client)
            if self.traffic.sent > self._enough:
                await asyncio.sleep(0.15)

    async def _visit_http(self, version):
        """One client after another. Some leave their session to expire."""
        while self._is_busy:
            since, client = time.monotonic(), self._http(version)
            if "result" in (reply := await client.open()):
                await self._visit(client, range(self._chance.randrange(_VISIT)))
                if client.session and self._chance.random() < 0.9:
                    await client.connect()
                    self._judge.require(await client.http("DELETE").response is None, "A session was lost")
            else:
                self._judge.require(self._judge.excuses(reply, since, [COMMAND], HTTP), "A greeting failed", reply)
            client.close()

    async def _follow_tasks(self, goes_on):
        """Look at the task that has waited longest, as its owner."""
        over_http = [self._http(MODERN, principal) for principal in PRINCIPALS]
        owners = {client.principal: client for client in over_http + self._pipes if client.version == MODERN}
        while goes_on():
            if self.traffic.open_tasks:
                task = self.traffic.open_tasks.popleft()
                await self.traffic.act(owners[task.principal], partial(self.traffic.follow_task, task=task))
            await asyncio.sleep(0.5 / (len(self.traffic.open_tasks) + 5))
        for client in over_http:
            client.close()

    async def _finish_tasks(self):
        tasks = self.traffic.open_tasks
        deadline = time.monotonic() + PATIENCE
        await self._follow_tasks(lambda: tasks and time.monotonic() < deadline)
        self._judge.require(not tasks, "Tasks did not end", tasks)
        while (left := await self._deployment.unfinished_tasks()) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(2)
        self._judge.require(not left, "Tasks are left in the store", left)

    async def _check_flat(self, at_start, usages):
        def excess():
            return {
                name: (at_start[name], now)
                for name, now in self._deployment.usage().items()
                if now.children > _CHILDREN_AT_REST[STDIO_VERSIONS.get(name)]
                or now.descriptors - at_start[name].descriptors > _KEPT_DESCRIPTORS + _PIPES * now.children
            }

        self._judge.require(not (held := await _once_none(excess)), "Descriptors or children are held at rest", held)
        third = max(1, len(usages) // 3)
        for name in at_start:
            early, late = ([usage[name].megabytes for usage in part] for part in (usages[:third], usages[-third:]))
            self._judge.require(min(late) - max(early) < _GROWTH_MEGABYTES, f"The memory of {name} grows", late)

    async def _close(self):
        """Each stdio client hangs up on a running call, which must still be answered."""
        for client in self._pipes:
            call = asyncio.create_task(self.traffic.act(client, self.traffic.call_that_waits))
            await asyncio.sleep(0)
            client.writer.close()
            await call
            await client.ended.wait()
        for name, process in reversed(self._deployment.processes.items()):  # The server at the URL is last.
            if name not in STDIO_VERSIONS:
                process.terminate()
            self._judge.require((status := await asyncio.to_thread(process.wait)) == 0, f"{name} ended badly", status)
        self._judge.require(not (left := await _once_none(self._deployment.survivors)), "Children are left", left)
        self._judge.check_ledger("".join(map(self._deployment.ledger, self._deployment.processes)).splitlines())
        for name, log in self._deployment.logs().items():
            self._judge.require("Traceback" not in log, f"{name} logged a traceback", log[log.find("Traceback") :])


async def _once_none(look):
    """What `look` still finds after a long wait."""
    deadline = time.monotonic() + PATIENCE
    while (found := look()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    return found
