"""Tasks, synced to disk, beside fastmcp-tasks in memory; and what Tasks costs beside the host without it."""

import asyncio
import json
from dataclasses import replace
from time import perf_counter, sleep

from ..driver.wire import MODERN, TIMEOUT, Call, Exchange, require
from ..measures import Measure, megabytes, rate, start_time
from ..programs import peer
from ..rows import Row

DECLARED = {"io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}}
STORED, WAITING = 100_000, 10_000

OURS = peer("mcp-ext", "tasks.py")
EMPTY = peer("mcp-ext, empty store", "tasks.py")
FULL = peer("mcp-ext, full store", "tasks.py")
WITHOUT = peer("mcp-ext without Tasks", "tasks.py", BENCHMARK_FEATURE="no-tasks")
FASTMCP = (
    peer("fastmcp-tasks", "fastmcp_tasks_server.py"),
    peer("fastmcp-tasks, tuned", "fastmcp_tasks_server.py", BENCHMARK_FEATURE="tuned"),
)


def is_the_sum(result):
    return result["content"][0]["text"] == "5"


def tool(name, accepts):
    return Call("tools/call", {"name": name, "arguments": {"a": 2, "b": 3}, "_meta": DECLARED}, accepts)


def get(task_id):
    return Call("tasks/get", {"taskId": task_id, "_meta": DECLARED}, lambda task: is_the_sum(task["result"]))


def send_all(client, requests):
    """The results, in any order. Few enough requests that neither pipe fills."""
    client.write(b"\n".join([*requests, b""]))
    replies = []
    while len(replies) < len(requests):
        replies += map(json.loads, client.read_lines())
    require(all("result" in reply for reply in replies), "an error", str(replies))
    return [reply["result"] for reply in replies]


def start_tasks(client, name, count):
    exchange = Exchange(tool(name, None), MODERN)
    handles = send_all(client, [exchange.request() for _ in range(count)])
    require(all(handle.get("resultType") == "task" for handle in handles), "no task", str(handles))
    return [handle["taskId"] for handle in handles]


def run_tasks(client, count):
    """Start tasks, and fetch and check each result. Only one is polled, so that polls take little from the work."""
    task_ids = start_tasks(client, "add_later", count)
    left, deadline = set(task_ids), perf_counter() + TIMEOUT
    asking, polls = task_ids[-1:], 0
    while left:
        require(perf_counter() < deadline, "a task never completed")
        tasks = send_all(client, [Exchange(get(task_id), MODERN).request() for task_id in asking])
        done = {task["taskId"] for task in tasks if task["status"] == "completed" and is_the_sum(task["result"])}
        left -= done
        asking = list(left) if len(done) == len(tasks) else list(left & {*asking})[:1]
        if not done:
            sleep(min(0.0001 * 2**polls, 0.002))
            polls = min(polls + 1, 10)
    return task_ids


def task_rate(at_once):
    def sample(lab, program, era):
        client, done, start = lab.client(program, era), 0, perf_counter()
        while (elapsed := perf_counter() - start) < lab.seconds:
            done += len(run_tasks(client, at_once))
        return done / elapsed

    return Measure(sample, "/s", more_is_better=True)


def fill(lab, program, era):
    """With copies of a task that the server has run, once for each lab."""

    async def copy(task_id):
        from mcp_ext_plugins.tasks.stores import open_store
        from mcp_ext_plugins.tasks.task import new_id

        async with open_store(file) as store:
            task = await store.get(task_id)
            for _ in range(STORED // 1000):
                await asyncio.gather(*(store.add(replace(task, id=new_id())) for _ in range(1000)))

    if program is FULL and not (file := lab.folder(program) / "tasks.db").exists():
        with lab.fresh_client(program, era) as client:
            asyncio.run(copy(*run_tasks(client, 1)))


def get_rate(in_flight):
    def sample(lab, program, era):
        fill(lab, program, era)
        client = lab.client(program, era)
        return client.rate(get(*run_tasks(client, 1)), in_flight, lab.seconds)

    return Measure(sample, "/s", more_is_better=True)


def start_time_on_a_store(lab, program, era):
    fill(lab, program, era)
    return start_time(lab, program, era)


def memory_of_waiting_tasks(lab, program, era):
    """Each is inside its tool, which costs more than one in the queue."""
    with lab.fresh_client(program, era) as client:
        run_tasks(client, 1)
        before = megabytes(client.process, "VmRSS")
        for _ in range(WAITING // 100):
            task_ids = start_tasks(client, "wait", 100)
        [last] = send_all(client, [Exchange(get(task_ids[-1]), MODERN).request()])
        require(last["status"] == "working" and "statusMessage" not in last, "the last task is not running", str(last))
        added = megabytes(client.process, "VmRSS") - before
        client.process.kill()
        return added


QUICK = tool("add", is_the_sum)
ROWS = [
    Row("Tasks, one at a time", task_rate(1), OURS, FASTMCP, 8, MODERN),
    Row("Tasks, 64 at a time", task_rate(64), OURS, FASTMCP, 8, MODERN),
    Row("tasks/get, one at a time", get_rate(1), OURS, FASTMCP, 4, MODERN),
    Row("tasks/get, 64 pipelined", get_rate(64), OURS, FASTMCP, 4, MODERN),
    Row("Quick call under when-slow, one at a time", rate(QUICK), OURS, WITHOUT, 0.85, MODERN),
    Row("Quick call under when-slow, 64 pipelined", rate(QUICK, 64), OURS, WITHOUT, 0.85, MODERN),
    Row("tasks/get, 100,000 stored tasks", get_rate(1), FULL, EMPTY, 1 / 1.2, MODERN),
    Row("Start, 100,000 stored tasks", Measure(start_time_on_a_store, "ms"), FULL, EMPTY, 1.2, MODERN),
    Row(
        "Added memory, 10,000 waiting tasks", Measure(memory_of_waiting_tasks, "MB", steady=True), OURS, (), 200, MODERN
    ),
]
